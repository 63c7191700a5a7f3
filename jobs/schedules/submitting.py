"""What a schedule asks for, and with whose rights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from jobs import access, pipelines, submission
from jobs.access.tokens import backed
from jobs.models import Job, Schedule
from jobs.submission import JobRequest
from jobs.util.errors import ForbiddenError, InvalidError, under

LABEL = "resman.schedule"  # of each of its jobs, with the schedule's name
NO_TOKEN = (
    "The token that saved the schedule has expired, lapsed or been revoked. Its owner can resume it with another."
)


def job_requests(schedule: Schedule) -> Sequence[JobRequest]:
    """Raises `InvalidError`."""
    with _in_its_field(schedule):
        return [_job(schedule)] if schedule.job else _pipeline(schedule).steps


def check(caller: User, schedule: Schedule) -> list[Job]:
    """Refuse as a submission would, and store nothing. Returns the unsaved jobs."""
    with _in_its_field(schedule), transaction.atomic():
        if schedule.job:
            resolved = [submission.resolve(caller, _job(schedule))]
        else:
            resolved = pipelines.check(caller, _pipeline(schedule))
        transaction.set_rollback(True)  # resolving may have made the built-in application
    return [job for job, _ in resolved]


def submit(schedule: Schedule) -> tuple[int | None, int | None]:
    """As its owner would now, with its token. Returns the id of the job, and that of the pipeline."""
    if not has_token(schedule):
        raise ForbiddenError(NO_TOKEN)
    owner = User.objects.get(pk=schedule.owner_id)
    access.limit_to(owner, schedule.token.scope if schedule.token else access.WHOLE)
    if schedule.job:
        return submission.submit(owner, _job(schedule)).pk, None
    return None, pipelines.submit(owner, _pipeline(schedule)).pk


def has_token(schedule: Schedule) -> bool:
    return Schedule.objects.filter(backed("owner"), pk=schedule.pk).exists()


def live_jobs(schedule: Schedule) -> QuerySet[Job]:
    """A rerun keeps the label, so it counts too."""
    return Job.objects.live().filter(owner=schedule.owner_id, labels__contains={LABEL: schedule.name})


def _job(schedule: Schedule) -> JobRequest:
    return submission.parse_request(_labelled(schedule.job, schedule))


def _pipeline(schedule: Schedule) -> pipelines.PipelineRequest:
    body: Any = schedule.pipeline
    return pipelines.parse_pipeline({**body, "steps": [_labelled(step, schedule) for step in body["steps"]]})


def _labelled(body: Any, schedule: Schedule) -> dict[str, Any]:
    return {**body, "labels": {**body.get("labels", {}), LABEL: schedule.name}}


@contextmanager
def _in_its_field(schedule: Schedule) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        field = "job" if schedule.job else "pipeline"
        raise InvalidError(under((field,), error.problems)) from None
