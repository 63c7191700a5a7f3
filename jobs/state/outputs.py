"""An attempt with outputs ends in two steps: its container ends, and later its outputs are stored."""

from datetime import datetime

from jobs.db.transactions import storable
from jobs.models import Attempt, Job, OnFailure, Output, OutputState, Reason, Workspace
from jobs.models.attempt import LIVE, STORING_MESSAGE
from jobs.outputs import paths
from jobs.outputs.versions import Choice
from jobs.state.outcomes import close_attempt, stop_siblings_early, verdict_on
from jobs.state.unit_of_work import STORING, UnitOfWork

OUT_OF_REACH = "its host was lost"


def begin_storing(unit: UnitOfWork, attempt: Attempt, reason: str | None, message: str) -> bool:
    """Return whether the attempt, whose container has ended, has anything to store.

    Its verdict is settled now, so no later stop or timeout changes it, and its capacity goes to other jobs.
    """
    job = unit.jobs[attempt.job_id]
    if not Output.objects.bulk_create(_due(unit, job, attempt, reason)):
        return False
    reason, message = verdict_on(job, attempt, reason, message)
    finished_at = (attempt.finished_at or unit.now).isoformat()
    attempt.ending = {"reason": reason, "message": message, "finished_at": finished_at}
    attempt.finished_at, attempt.endpoints, attempt.message = None, [], STORING_MESSAGE
    unit.record(attempt, "attempt_waiting", STORING_MESSAGE)
    unit.release(attempt)
    unit.exited_attempts.append(attempt)
    stop_siblings_early(unit, attempt, reason, message)
    return True


def write_off(unit: UnitOfWork, attempt: Attempt, reason: str | None) -> None:
    """Record that no worker can reach the outputs of an attempt that is about to end."""
    if not attempt.is_storing:
        Output.objects.bulk_create(_due(unit, unit.jobs[attempt.job_id], attempt, reason))
    attempt.outputs.filter(state=OutputState.STORING).update(state=OutputState.FAILED, problem=OUT_OF_REACH)


def finish_storing(unit: UnitOfWork, attempt: Attempt) -> None:
    """End the attempt. One that had failed anyway keeps its reason, on which its retries depend."""
    ending, attempt.ending = attempt.ending, None
    if not ending:
        return
    job, reason, message = unit.jobs[attempt.job_id], ending["reason"], ending["message"]
    unstored = Choice().current(job.pk).filter(attempt=attempt, state__in=[OutputState.MISSING, OutputState.FAILED])
    if job.waiting_replicas or _others(unit, job, attempt):
        unstored = unstored.filter(is_shared=False)  # the last replica stores those again
    if not reason:
        unstored.update(state=OutputState.FAILED)
    if first := unstored.filter(state=OutputState.FAILED).order_by("pk").first():
        words = storable(f"its output {first.path!r} was not stored: {first.problem}")
        message = f"{message.rstrip('.')}, and {words}" if reason else f"exited with code 0, but {words}"
        reason = reason or Reason.OUTPUTS_NOT_STORED
    attempt.finished_at = datetime.fromisoformat(ending["finished_at"])
    close_attempt(unit, attempt, reason, message)


def settle_outputs(unit: UnitOfWork, job: Job) -> bool:
    """Return whether a job with no replica left may end. If so, note whether its workspace has an only copy."""
    if job.has_unstored_outputs:
        _store_for_absent_replica(unit, job)
    if paths.shared_by_replicas(job) and unit.attempts_of([job], STORING):
        return False
    job.has_unstored_outputs = Choice().current(job.pk).filter(state=OutputState.FAILED).exists()
    return True


def _store_for_absent_replica(unit: UnitOfWork, job: Job) -> None:
    """The shared outputs were left to a replica that never ran, so the last that did run stores them after its end."""
    [last] = unit.track([job.attempts.exclude(container_id="").latest("pk")])
    Output.objects.bulk_create(_row(job, last, named) for named in paths.shared_by_replicas(job))
    job.has_unstored_outputs = False
    if not Workspace.objects.filter(jobs=job.pk, engine=last.engine_id, removed=False).exists():
        last.outputs.filter(state=OutputState.STORING).update(state=OutputState.FAILED, problem=OUT_OF_REACH)
        return
    last.ending = {}
    unit.record(last, "attempt_waiting", STORING_MESSAGE)
    unit.engines_with_work.add(last.engine_id)


def _due(unit: UnitOfWork, job: Job, attempt: Attempt, reason: str | None) -> list[Output]:
    """Each replica stores its own paths, and only the last to exit those that all share."""
    shared = paths.shared_by_replicas(job)
    due = [named for named in job.outputs if named not in shared]
    if shared:
        job.has_unstored_outputs = not _is_last(unit, job, attempt, has_failed=bool(reason))
        due += [] if job.has_unstored_outputs else shared
    return [_row(job, attempt, named) for named in due]


def _is_last(unit: UnitOfWork, job: Job, attempt: Attempt, *, has_failed: bool) -> bool:
    others = _others(unit, job, attempt)
    if any(each.container_id for each in others):
        return False
    stops_the_rest = has_failed and job.on_failure != OnFailure.CONTINUE
    return job.parallelism is None or stops_the_rest or not (others or job.waiting_replicas)


def _others(unit: UnitOfWork, job: Job, attempt: Attempt) -> list[Attempt]:
    """Some of the attempts that may still write to shared outputs. If any has a container, one of these has."""
    if job.live_replicas == 1 or not paths.shared_by_replicas(job):
        return []
    tracked = unit.tracked(job)
    stored = Attempt.objects.filter(LIVE, job=job.pk, ending__isnull=True).exclude(pk__in=[each.pk for each in tracked])
    others = [*tracked, *stored.order_by("-container_id")[:1]]
    return [each for each in others if each is not attempt and each.is_live and not each.is_storing]


def _row(job: Job, attempt: Attempt, named: str) -> Output:
    row = Output(job_id=job.pk, attempt_id=attempt.pk, owner_id=job.owner_id, source="")
    if job.has_working_copies:
        row.path, row.source = paths.in_working_copy(named, attempt.replica)
    else:
        row.path, row.is_shared = paths.for_replica(named, attempt.replica), paths.is_shared(named, job.replica_count)
    return row
