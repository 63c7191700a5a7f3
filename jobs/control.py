"""What a user may ask of submitted jobs and their queues. `jobs.access` says who may ask."""

from collections.abc import Iterable

from django.utils import timezone

from jobs import hints, state
from jobs.models import Queue, QueueState, Reason
from jobs.scheduling.admission import admission_lock


def cancel(job_ids: Iterable[int], by: str) -> None:
    state.request_stop(list(job_ids), Reason.CANCELLED, f"Cancelled by {by}.")


def clean(job_ids: Iterable[int], by: str) -> None:
    state.request_clean(list(job_ids), f"Cleaned up by {by}.")


def release(job_ids: Iterable[int], by: str) -> None:
    """Let jobs that were submitted on hold be admitted."""
    state.release_hold(job_ids, f"Released by {by}.")


def set_queue_state(queue_ids: Iterable[int], new_state: QueueState) -> None:
    """Under the admission lock, so that nothing is admitted once a pause has been answered."""
    with admission_lock():
        Queue.objects.current().filter(pk__in=queue_ids).update(state=new_state, updated_at=timezone.now())
        hints.admit()
