"""When running jobs reach their timeouts. It is never stored, since a timeout may be changed."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Min

from jobs.models import Attempt, Job
from jobs.models.attempt import CONTAINER_RUNS


def deadlines(jobs: Sequence[Job]) -> dict[int, datetime]:
    """By job id: when the first of its running attempts will be stopped, or a flow as a whole."""
    timeouts = {job.pk: timedelta(seconds=job.timeout_seconds) for job in jobs if job.timeout_seconds}
    starts = timed_since([job for job in jobs if job.pk in timeouts])
    return {pk: since + timeouts[pk] for pk, since in starts.items()}


def timed_since(jobs: Sequence[Job]) -> dict[int, datetime]:
    """By job id: the earliest moment from which a timeout is being counted, or would be if the job had one."""
    running = [job for job in jobs if job.live_replicas and not job.stop_requested]
    starts = {job.pk: job.started_at for job in running if job.is_flow and job.started_at}
    if plain := [job.pk for job in running if not job.is_flow]:
        attempts = Attempt.objects.filter(CONTAINER_RUNS, job__in=plain, stop_reason="", running_since__isnull=False)
        starts.update(attempts.values_list("job").annotate(Min("running_since")))
    return starts
