"""Warns owners before their jobs time out."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import OuterRef, Subquery
from django.utils import timezone

from jobs.db.prepared import Prepared, among
from jobs.deadlines import deadlines
from jobs.models import Attempt, Job
from jobs.models.attempt import LIVE_STATES
from jobs.models.job import NOTIFYING
from jobs.notifications import occasions, tell
from jobs.state.job_messages import timeout_warning
from jobs.state.unit_of_work import SUBMITTED_COLUMNS, open_unit

AT_ONCE = 100

TO_WARN = Job.objects.filter(
    NOTIFYING, notify__icontains=occasions.TIMEOUT, timeout_seconds__isnull=False, live_replicas__gt=0
)
_OLDEST = Attempt.objects.filter(job=OuterRef("pk"), state__in=LIVE_STATES).order_by("running_since")
_RUNNING = TO_WARN.defer(*SUBMITTED_COLUMNS).annotate(attempt_number=Subquery(_OLDEST.values("number")[:1]))
RUNNING = Prepared(_RUNNING)
RUNNING_AMONG = Prepared(_RUNNING.filter(among("pk", "ids")))


def warn_of_timeouts() -> None:
    if not (due := [job.pk for job, _, _ in _unsent(RUNNING.all(), timezone.now())][:AT_ONCE]):
        return
    with open_unit() as unit:
        unit.lock(due)  # and read again, now that no one else can warn or extend them
        for job, deadline, keys in _unsent(RUNNING_AMONG.all(ids=due), unit.now):
            Job.objects.filter(pk=job.pk).update(warned=[*job.warned, *keys])
            unit.record(unit.jobs[job.pk], "timeout_warning", f"Its timeout is at {deadline:%Y-%m-%d %H:%M:%S} UTC.")
            tell(job.owner_id, timeout_warning(job, deadline, unit.now))


def _unsent(jobs: Sequence[Job], now: datetime) -> Iterator[tuple[Job, datetime, list[str]]]:
    """With a key for each warning that is due. A new timeout earns new ones, and so does a retry, but in an array."""
    by_id = {job.pk: job for job in jobs}
    for job_id, deadline in deadlines(jobs).items():
        job, left = by_id[job_id], (deadline - now).total_seconds()
        is_warned_once = job.is_flow or (job.parallelism and job.replica_count > 1)
        run = f"{job.timeout_seconds}/{0 if is_warned_once else vars(job)['attempt_number']}"
        due = (f"{run}/{lead:.0f}" for lead in occasions.leads(job.notify) if 0 < left <= lead)
        if keys := [key for key in due if key not in job.warned]:
            yield job, deadline, keys
