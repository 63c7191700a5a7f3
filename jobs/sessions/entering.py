"""The step before every session in a job: the checks, the choice of a container, and the audit entry."""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Q, QuerySet

from jobs import access
from jobs.access import audit
from jobs.access.tokens import check_lasts_as_long
from jobs.catalogue import images
from jobs.db.transactions import storable
from jobs.models import Attempt, Job
from jobs.models.attempt import CONTAINER_RUNS
from jobs.util.errors import ConflictError, ForbiddenError

SHELL = ("sh", "-c", 'export TERM="${TERM:-xterm}"; command -v bash >/dev/null && exec bash; exec sh')
OPS_NAMED = 20
PORT_AUDIT_PERIOD = timedelta(minutes=10)


class NotStartedError(ConflictError):
    """The container does not run yet, and may."""


def enter(
    caller: access.Caller, job: Job, *, way: str, op: str | None, replica: int | None, command: Sequence[str]
) -> Attempt:
    attempt = choose(caller, job, op, replica)
    # The arguments may hold a secret.
    audit.record("enter", [job], _facts(attempt, way=way, program=storable(command[0], 200)))
    return attempt


def attach(caller: access.Caller, job: Job) -> Attempt:
    """To its own command."""
    check_permitted(caller, job)
    if not job.interactive:
        raise ConflictError(f"Job {job.pk} is not interactive.")
    attempt = _running(job, None, None)
    audit.record("attach", [job], _facts(attempt, way="api"))
    return attempt


def reach_port(caller: access.Caller, job: Job, *, way: str, op: str | None, replica: int | None, port: int) -> Attempt:
    attempt = choose(caller, job, op, replica)
    # A browser makes connections by the dozen.
    audit.record_unless_recent("forward_port", job, _facts(attempt, way=way, port=port), PORT_AUDIT_PERIOD)
    return attempt


def choose(caller: access.Caller, job: Job, op: str | None, replica: int | None) -> Attempt:
    """The container that the caller would enter."""
    check_permitted(caller, job)
    return _running(job, op, replica)


def check_permitted(caller: access.Caller, job: Job) -> None:
    """A session runs what its user likes, so a plain job is held to the rules for a job with a command of its own."""
    access.check_enter(caller, job)
    check_lasts_as_long(caller, job)
    if job.is_flow or access.is_administrator(caller):
        return
    queue, step = job.queue, job.steps.get()
    if not images.is_allowed(image := step.workload.image, queue.attributes.get("allowed_images", [])):
        raise ForbiddenError(
            f"Only an administrator may get inside job {job.pk}: "
            f"its image ({image or 'none'}) is not among the allowed_images of queue {queue}."
        )
    held = {each["name"] for each in step.secret_references if each["variable"] and each["queue_id"]}
    readable = {*queue.secret_env.values(), *queue.secrets.filter(shared=True).values_list("name", flat=True)}
    if hidden := held - readable:
        raise ForbiddenError(
            f"Only an administrator may get inside job {job.pk}: it has the secret {min(hidden)}, which is not shared."
        )


def check_live(job: Job) -> None:
    if not job.is_live:
        raise ConflictError(f"Job {job.pk} has ended.")


def is_permitted(caller: access.Caller, job: Job) -> bool:
    try:
        check_permitted(caller, job)
    except ForbiddenError:
        return False
    return True


def running_attempts(job: Job) -> QuerySet[Attempt]:
    running = job.attempts.filter(CONTAINER_RUNS).exclude(container_id="")
    return running.select_related("step").order_by("step__index", "replica")


def _facts(attempt: Attempt, **more: object) -> audit.Changes:
    facts = {"op": attempt.step.name, "replica": attempt.replica, **more}
    return {name: {"old": None, "new": value} for name, value in facts.items()}


def _running(job: Job, op: str | None, replica: int | None) -> Attempt:
    """Unless they are named: the one op that runs, and its first replica that does."""
    check_live(job)
    named, subject = Q(), f"job {job.pk}"
    if op is not None:
        if not job.steps.filter(name=op).exists():
            raise ConflictError(f"Job {job.pk} has no op {op!r}.")
        named, subject = Q(step__name=op), f"op {op} of {subject}"
    if replica is not None:
        named, subject = named & Q(replica=replica), f"replica {replica} of {subject}"
    if not (found := list(running_attempts(job).filter(named)[:OPS_NAMED])):
        refusal = NotStartedError if _may_start(job, named, replica) else ConflictError
        raise refusal(f"No container of {subject} is running.")
    if len(names := dict.fromkeys(each.step.name for each in found)) > 1:
        raise ConflictError(f"Name one of the ops that job {job.pk} is running: {', '.join(names)}.")
    return found[0]


def _may_start(job: Job, named: Q, replica: int | None) -> bool:
    indexes = range(job.replica_count) if job.only_replicas is None else job.only_replicas
    if job.stop_requested or (replica is not None and replica not in indexes):
        return False
    latest = job.attempts.filter(named).order_by("pk").last() if named else None
    return latest is None or latest.awaits_retry or (latest.is_live and not latest.is_storing)
