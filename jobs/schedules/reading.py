"""What the API and the admin show of schedules, in a few queries for a whole page."""

from collections.abc import Collection

from django.db.models import Case, QuerySet, When

from jobs import pipelines
from jobs.access.tokens import backed
from jobs.models import Job, Pipeline, Schedule, ScheduleRun


def with_token_state(schedules: QuerySet[Schedule]) -> QuerySet[Schedule]:
    """Adds `has_token`: whether its token still works."""
    return schedules.annotate(has_token=Case(When(backed("owner"), then=True), default=False))


def last_runs(schedules: Collection[Schedule]) -> dict[int, ScheduleRun]:
    """By the id of each schedule that has one."""
    runs = ScheduleRun.objects.filter(schedule__in=schedules).order_by("schedule", "-pk").distinct("schedule")
    return {run.schedule_id: run for run in runs}


def statuses(runs: Collection[ScheduleRun]) -> dict[int, str | None]:
    """By the id of each run, the status of its job or pipeline, if that is still stored."""
    jobs = Job.objects.filter(pk__in=[run.job_id for run in runs if run.job_id])
    found: dict[int | None, str] = dict(jobs.values_list("pk", "status"))
    if stored := list(Pipeline.objects.filter(pk__in=[run.pipeline_id for run in runs if run.pipeline_id])):
        found.update({pk: progress.status for pk, progress in pipelines.progress_of(stored).items()})
    return {run.pk: found.get(run.job_id or run.pipeline_id) for run in runs}  # no pipeline has a job's id
