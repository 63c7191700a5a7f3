"""What a new timeout of an admitted job must respect: the time it has run, budgets, and the jobs that it passed."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db.models import F, Max, Q
from django.utils import timezone

from jobs import access
from jobs.deadlines import timed_since
from jobs.models import Allocation, Job, Reason
from jobs.models.attempt import LIVE
from jobs.models.job import READY
from jobs.scheduling import candidates
from jobs.scheduling.backfill import claim_capacity
from jobs.scheduling.budgets import Budgets
from jobs.scheduling.capacity import Capacity
from jobs.scheduling.snapshot import take_budget_snapshot, take_snapshot
from jobs.util.errors import ConflictError

MOST_PASSED = 20  # of each pass's overdue jobs, only one in a queue has capacity kept for it


@contextmanager
def checking_timeout(caller: access.Caller, job: Job, seconds: int | None) -> Iterator[None]:
    """Around the storing of the new timeout, which a `ConflictError` undoes. The caller holds the admission lock.

    A job with no live replica needs none of this, since admission will weigh its timeout.
    """
    old = job.timeout_seconds
    if seconds == old or not job.live_replicas:
        yield
        return
    _check_in_time(job, seconds)
    is_longer = old is not None and (seconds is None or seconds > old)
    starts = _latest_starts(_passed_by(job, caller) if is_longer else [])
    yield
    if seconds and (is_longer or old is None):  # without a timeout nothing is promised, and a spent budget stops it
        _check_budgets(job)
    if any(due > starts[pk] for pk, due in _latest_starts(list(starts)).items()):
        raise ConflictError(
            f"Job {job.pk} started ahead of a waiting job because its timeout ends it in time, and a longer one would "
            "delay that job. An operator of that job's queue may still extend it."
        )


def _check_in_time(job: Job, seconds: int | None) -> None:
    if not (job.is_flow or job.parallelism) and job.attempts.filter(LIVE, stop_reason=Reason.TIMEOUT).exists():
        raise ConflictError(
            f"Job {job.pk} has run past its timeout, and is being stopped. A rerun can have a longer one."
        )
    if seconds is None or seconds > (job.timeout_seconds or seconds):
        return
    if (since := timed_since([job]).get(job.pk)) and (ran := (timezone.now() - since).total_seconds()) >= seconds:
        raise ConflictError(
            f"Job {job.pk} has run for {ran:.0f} s, so a timeout of {seconds} s would stop it at once. A timeout "
            "counts from the start: add to it for more time, or cancel the job to stop it."
        )


def _check_budgets(job: Job) -> None:
    """A reservation's jobs are promised nothing, since its hosts are paid for."""
    if job.reservation_id is None:
        budgets = Budgets(take_budget_snapshot([(job.queue_id, job.owner_id)], timezone.now()))
        if shortfall := budgets.shortfall(candidates.admitted(job.pk)):
            raise ConflictError(f"The budget does not cover that timeout for job {job.pk}: {shortfall}.")


def _passed_by(job: Job, caller: access.Caller) -> list[int]:
    """Other owners' jobs that were overdue when it was admitted, and still wait. Operators may delay their queues'."""
    held = Allocation.objects.filter(Q(flow=job.pk) if job.is_flow else Q(attempt__job=job))
    if (admitted_at := held.aggregate(last=Max("created_at"))["last"]) is None:
        return []
    overdue = Job.objects.filter(
        READY, blocked_since__lte=admitted_at - F("queue__backfill_seconds") * timedelta(seconds=1)
    )
    ahead = overdue.filter(priority__gte=job.priority).exclude(owner=job.owner_id)
    ahead = ahead.exclude(queue__in=access.operable_queues(caller))
    return list(ahead.order_by("-priority", "blocked_since").values_list("pk", flat=True)[:MOST_PASSED])


def _latest_starts(job_ids: list[int]) -> dict[int, float]:
    """By when each of the waiting jobs fits, if all in its way run to their timeouts."""
    if not (waiting := candidates.chosen(job_ids) if job_ids else []):
        return {}
    capacity = Capacity(take_snapshot(waiting, timezone.now(), in_detail=True))
    claims = (claim_capacity(capacity, each) for each in waiting if not capacity.fits(each))
    return {claim.job.id: claim.due for claim in claims if claim}
