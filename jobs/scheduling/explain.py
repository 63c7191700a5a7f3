"""Why jobs wait, worked out when someone asks, so that no pass has to write it."""

from collections.abc import Iterable

from jobs.execution.health import live_workers
from jobs.models import Attempt, Job, JobStatus, Plugin
from jobs.models.attempt import LIVE
from jobs.scheduling.placement import NO_HOST
from jobs.scheduling.policy import Planner
from jobs.scheduling.snapshot import candidate, take_snapshot

NO_WORKER = "no worker is running"
ABOUT_TO_START = "it fits, and waits for the next admission pass"


def pending_reasons(jobs: Iterable[Job]) -> dict[int, str]:
    """By job id: why it is not admitted, or why its admitted replicas have not started."""
    jobs = list(jobs)
    return _why_not_started(jobs) | _why_not_admitted([job for job in jobs if job.waiting_replicas])


def _why_not_started(jobs: list[Job]) -> dict[int, str]:
    scheduled = [job.pk for job in jobs if job.status == JobStatus.SCHEDULED]
    return dict(Attempt.objects.filter(LIVE, job__in=scheduled).exclude(message="").values_list("job_id", "message"))


def _why_not_admitted(jobs: list[Job]) -> dict[int, str]:
    if not jobs:
        return {}
    candidates = [candidate(job) for job in jobs]
    planner = Planner(take_snapshot(candidates))
    problems_by_worker = list(live_workers().values_list("problems", flat=True))
    plugin_names = dict(Plugin.objects.filter(pk__in={job.plugin_id for job in jobs}).values_list("pk", "name"))
    # A job admitted since it was read would be measured against its own allocation.
    waiting_now = dict(Job.objects.filter(pk__in=[job.pk for job in jobs]).values_list("pk", "waiting_replicas"))
    reasons = {}
    for job in candidates:
        refusal = planner.refusal(job) if waiting_now.get(job.id) == job.waiting_replicas else None
        if refusal and refusal != NO_HOST:
            reasons[job.id] = refusal.reason
        elif not problems_by_worker:
            reasons[job.id] = NO_WORKER
        elif refusal:
            name = plugin_names[job.plugin_id]
            problem = next((problems[name] for problems in problems_by_worker if name in problems), None)
            reasons[job.id] = f"{refusal.reason}: {problem}" if problem else refusal.reason
        else:
            reasons[job.id] = ABOUT_TO_START
    return reasons
