"""How far each of a job's replicas has come, and where they run."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Count, Exists, OuterRef, Q

from jobs.models import Attempt, AttemptState, Job, OnFailure
from jobs.models.attempt import LIVE


@dataclass(frozen=True, slots=True)
class ReplicaCounts:
    """A replica that was stopped for good, or will now never run, has failed."""

    waiting: int
    live: int
    succeeded: int
    failed: int


def count_replicas(jobs: Sequence[Job]) -> dict[int, ReplicaCounts]:
    """By job id. A job's own counters say it all, unless it was stopped. A stopped flow is one replica that failed."""
    stopped = [job.pk for job in jobs if job.stop_requested and job.next_replica and not job.is_flow]
    succeeded = _count_successes(stopped) if stopped else {}
    return {job.pk: _count(job, succeeded.get(job.pk, 0)) for job in jobs}


def host_names(jobs: Sequence[Job]) -> dict[int, list[str]]:
    """By job id: the hosts of its live attempts, or of all its attempts once it has ended."""
    names: dict[int, list[str]] = {job.pk: [] for job in jobs}
    ended = [job.pk for job in jobs if not job.is_live]
    placed = Attempt.objects.filter(LIVE | Q(job__in=ended), job__in=list(names), host__isnull=False)
    for job_id, name in sorted(placed.values_list("job", "host__name").order_by().distinct()):
        names[job_id].append(name)
    return names


def _count_successes(job_ids: Sequence[int]) -> dict[int, int]:
    later = Attempt.objects.filter(job=OuterRef("job"), replica=OuterRef("replica"), number__gt=OuterRef("number"))
    successes = Attempt.objects.filter(~Exists(later), job__in=job_ids, state=AttemptState.SUCCEEDED)
    return dict(successes.values_list("job").annotate(Count("id")))


def _count(job: Job, succeeded_if_stopped: int) -> ReplicaCounts:
    not_live = len(job.only_replicas or range(job.replica_count)) - job.live_replicas
    restarts = job.regrouping and job.on_failure == OnFailure.RESTART
    waiting = not_live if restarts else job.waiting_replicas
    succeeded = succeeded_if_stopped if job.stop_requested else not_live - waiting - job.failed_replicas
    return ReplicaCounts(waiting, job.live_replicas, succeeded, failed=not_live - waiting - succeeded)
