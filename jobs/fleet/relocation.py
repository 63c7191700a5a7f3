"""Lets a job with inputs begin again on another engine, once the engine that has its workspace is lost."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from jobs import state
from jobs.hosts.liveness import seconds_ago, working_engines
from jobs.models import Attempt, AttemptState, Engine, Job, Output, Reason, WorkspaceInput
from jobs.models.attempt import LIVE, STORING
from jobs.scheduling.arithmetic import how_many_fit
from jobs.scheduling.defaults import hosts_for
from jobs.scheduling.lock import admission_lock
from jobs.scheduling.values import HostView, Load

AT_ONCE = 500


def leave_silent_engines(seconds: float, *, only_unstarted: bool = False) -> None:
    """A job with nowhere else to go keeps its workspace, which may have checkpoints, in case the engine returns."""
    silent = Engine.objects.filter(seen_at__lt=seconds_ago(seconds), places_containers=False)
    if not (engine_ids := list(silent.values_list("pk", flat=True))):
        return
    stranded = _movable().filter(workspace__engine__in=engine_ids, workspace__removed=False)
    stranded = stranded.filter(plugin__in=working_engines().values("plugin"))
    if only_unstarted:  # nothing can be lost with a workspace that no container has had
        stranded = stranded.filter(~Exists(Attempt.objects.filter(job=OuterRef("pk")).exclude(container_id="")))
    for job in stranded.select_related("queue", "workspace")[:AT_ONCE]:
        assert job.workspace
        if any(host.engine_id != job.workspace.engine_id and _could_take(host, job) for host in hosts_for(job)()):
            _move(stranded, job.pk)


def leave_engine(engine: Engine) -> None:
    """It is gone for good."""
    stranded = _movable().filter(workspace__engine=engine, workspace__removed=False)
    for job_id in list(stranded.values_list("pk", flat=True)):
        _move(stranded, job_id)


def _movable() -> QuerySet[Job]:
    """A new workspace would lack what other jobs, and replicas that will not run again, have left in the old one."""
    attempts = Attempt.objects.filter(job=OuterRef("pk"))
    # What replicas share is stored by the last of them, which would find only a part of it in a new workspace.
    shares_outputs = Q(has_unstored_outputs=True) | Exists(Output.objects.filter(job=OuterRef("pk"), is_shared=True))
    has_results_there = Q(Exists(attempts.filter(state=AttemptState.SUCCEEDED)), Q(outputs=[]) | shares_outputs)
    has_results_there |= Q(Exists(attempts.filter(reason_code=Reason.OUTPUTS_NOT_STORED)))
    return Job.objects.live().filter(
        Exists(WorkspaceInput.objects.filter(workspace=OuterRef("workspace"))) | ~Q(after=[]),
        ~Exists(Job.objects.filter(workspace=OuterRef("workspace")).exclude(pk=OuterRef("pk"))),
        ~Exists(attempts.filter(LIVE | STORING)),
        ~has_results_there,
        only_replicas__isnull=True,
        stop_requested=False,
    )


def _could_take(host: HostView, job: Job) -> bool:
    each = Load(job.cpu_millis or 0, job.memory_bytes or 0, job.gpus or 0, 1)
    is_open = not host.closed and host.reservation_id == job.reservation_id
    return is_open and how_many_fit(each, host.limits, Load()) >= (1 if job.parallelism else job.replica_count)


def _move(stranded: QuerySet[Job], job_id: int) -> None:
    with admission_lock():
        state.replace_workspace(job_id, stranded)
