"""What a user may ask of submitted jobs. `jobs.access` says who may ask."""

from collections.abc import Iterable

from jobs import state
from jobs.models import Reason


def cancel(job_ids: Iterable[int], by: str) -> None:
    state.request_stop(job_ids, Reason.CANCELLED, f"Cancelled by {by}.")


def clean(job_ids: Iterable[int], by: str) -> None:
    state.request_clean(job_ids, f"Cleaned up by {by}.")


def release(job_ids: Iterable[int], by: str) -> None:
    """Let jobs that were submitted on hold be admitted."""
    state.release_hold(job_ids, f"Released by {by}.")
