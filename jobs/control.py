"""What a user may ask of submitted jobs and their queues. `jobs.access` says who may ask."""

from collections.abc import Callable, Iterable

from django.utils import timezone

from jobs import audit, hints, state
from jobs.database import bounded_transaction, retrying_deadlocks
from jobs.models import Job, Queue, QueueState, Reason
from jobs.scheduling.admission import admission_lock

QUEUE_ACTIONS = {QueueState.OPEN: "resume", QueueState.PAUSED: "pause", QueueState.DRAINING: "drain"}


def cancel(job_ids: Iterable[int], by: str) -> None:
    _audited("cancel", list(job_ids), lambda ids: state.request_stop(ids, Reason.CANCELLED, f"Cancelled by {by}."))


def clean(job_ids: Iterable[int], by: str) -> None:
    _audited("clean", list(job_ids), lambda ids: state.request_clean(ids, f"Cleaned up by {by}."))


def release(job_ids: Iterable[int], by: str) -> None:
    """Let jobs that were submitted on hold be admitted."""
    _audited("release", list(job_ids), lambda ids: state.release_hold(ids, f"Released by {by}."))


def set_queue_state(queue_ids: Iterable[int], new_state: QueueState) -> None:
    """Under the admission lock, so that nothing is admitted once a pause has been answered."""
    with admission_lock():
        queues = Queue.objects.current().filter(pk__in=queue_ids)
        audit.record(QUEUE_ACTIONS[new_state], queues)
        queues.update(state=new_state, updated_at=timezone.now())
        hints.admit()


@retrying_deadlocks
def _audited(action: str, job_ids: list[int], act: Callable[[list[int]], object]) -> None:
    with bounded_transaction():
        audit.record(action, Job.objects.filter(pk__in=job_ids).only("name"))
        act(job_ids)
