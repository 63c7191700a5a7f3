"""What a pool reads of its store's rollouts and of its runners."""

import time
from collections import Counter
from collections.abc import Collection

from django.db.models import QuerySet

from jobs.models import JobStatus, Rollout, RolloutAttempt, Runner
from jobs.models.rollout import UNDER_WAY, WAITING
from jobs.rollouts import rules
from jobs.rollouts.pools.policy import Member


def queued() -> QuerySet[Rollout]:
    return Rollout.objects.filter(status__in=WAITING)


def held_by(job_ids: Collection[int]) -> dict[int, int]:
    """How many attempts each of the busy ones has under way."""
    attempts = RolloutAttempt.objects.filter(runner_job_id__in=job_ids, status__in=UNDER_WAY)
    rows = attempts.select_related("rollout").defer("metadata", "rollout__input", "rollout__metadata")
    return Counter(each.runner_job_id for each in rows if each.runner_job_id and not _is_forgotten(each))


def _is_forgotten(attempt: RolloutAttempt) -> bool:
    """The watchdog never ends an attempt that was superseded, or whose rollout was cancelled."""
    rollout = attempt.rollout
    is_watched = rules.is_latest(rollout, attempt) and rules.deadlines(rollout, attempt)
    return not is_watched and any(due < time.time() for due in rules.limits(rollout, attempt).values())


def has_claimed(job_id: int) -> bool:
    return RolloutAttempt.objects.filter(runner_job_id=job_id).exists()


def members_of(store_id: int) -> list[Member]:
    """One whose job has ended counts until the scaler has judged that end."""
    runners = Runner.objects.filter(store=store_id).exclude(retiring=True, job__finished_at__isnull=False)
    rows = list(runners.order_by("pk").values_list("pk", "job__status", "retiring"))
    held = held_by([job_id for job_id, *_ in rows])
    return [Member(pk, status == JobStatus.PENDING, held.get(pk, 0), retiring) for pk, status, retiring in rows]
