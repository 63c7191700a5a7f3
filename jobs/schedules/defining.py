"""How a user makes, changes, pauses and deletes a schedule. `jobs.schedules.firing` runs it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

from django.contrib.auth.models import User
from django.db import transaction
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from jobs import access, notifications
from jobs.access import audit
from jobs.access.tokens import expiry_warnings
from jobs.catalogue import schemas
from jobs.db.clock import read_clock
from jobs.models import Schedule, ScheduleInput
from jobs.pipelines import PipelineRequest
from jobs.schedules import submitting, times
from jobs.submission import JobRequest
from jobs.submission.lookups import Lookups
from jobs.util.errors import ConflictError, InvalidError, MissingError, Problem

MAX_PER_OWNER = 100
BODIES = ("job", "pipeline")


def _check_name(name: str) -> None:
    if name.isdecimal():
        raise ValueError("A number would be taken for an id")


class ScheduleFields(BaseModel):
    """All of a schedule that can be changed."""

    model_config = ConfigDict(strict=True)

    cron: Annotated[str, Field(max_length=times.MAX_CRON_LENGTH), AfterValidator(times.checked_cron)] = Field(
        description="Five fields, as in a crontab, or a nickname such as `@daily`.", examples=["0 2 * * *"]
    )
    timezone: Annotated[str, Field(max_length=100), AfterValidator(times.checked_zone)] = Field(
        "UTC", description="Whose clock `cron` reads, such as `Europe/Berlin`."
    )
    allow_overlap: bool = Field(False, description="Whether it submits while an earlier run is live.")
    catch_up: bool = Field(True, description="Whether it makes up for an outage, with one run.")
    job: JobRequest | None = Field(None, description="The body of `POST /jobs`. Give this or `pipeline`.")
    pipeline: PipelineRequest | None = Field(None, description="The body of `POST /pipelines`.")


class ScheduleRequest(ScheduleFields):
    name: Annotated[schemas.Name, schemas.checked_by(_check_name)] = Field(description="Unique among its owner's.")


_REQUEST = TypeAdapter(ScheduleRequest)


@transaction.atomic
def create(caller: User, data: Mapping[str, Any]) -> tuple[Schedule, list[str]]:
    """Also returns warnings. Raises what the submission of its body would."""
    schedule = Schedule(owner=caller)
    _fill(schedule, data)
    owned = User.objects.select_for_update(no_key=True).get(pk=caller.pk).schedules
    if owned.filter(name=schedule.name).exists():
        raise ConflictError(f"You have a schedule named {schedule}. Update it, or choose another name.")
    if owned.count() >= MAX_PER_OWNER:
        raise ConflictError(f"A user may have at most {MAX_PER_OWNER} schedules.")
    schedule.next_run_at = _next_time(schedule)
    return schedule, _save(caller, schedule)


@transaction.atomic
def change(caller: User, schedule: Schedule, data: Mapping[str, Any]) -> list[str]:
    """Replace the fields that are given, and return warnings. From now on it needs the caller's token."""
    access.check_change_schedule(caller, schedule)
    schedule = locked(schedule)
    timing = schedule.cron, schedule.timezone
    kept = ScheduleFields.model_fields.keys() - (BODIES if data.keys() & BODIES else ())
    _fill(schedule, {**{name: getattr(schedule, name) for name in kept}, **data, "name": schedule.name})
    if not schedule.paused and timing != (schedule.cron, schedule.timezone):
        schedule.next_run_at = _next_time(schedule)
    return _save(caller, schedule)


@transaction.atomic
def pause(schedule: Schedule) -> None:
    if Schedule.objects.filter(pk=schedule.pk, next_run_at__isnull=False).update(next_run_at=None):
        audit.record("pause", [schedule])


@transaction.atomic
def resume(caller: User, schedule: Schedule) -> list[str]:
    """The times of the pause are not made up for. Its owner's token replaces one that has ended. Returns warnings."""
    schedule, changes = locked(schedule), dict[str, object]()
    if not submitting.has_token(schedule):
        if caller.pk != schedule.owner_id:
            raise ConflictError(submitting.NO_TOKEN)
        changes["token_id"] = access.scope_of(caller).token_id
    if schedule.paused:
        changes["next_run_at"] = _next_time(schedule)
    if changes:
        Schedule.objects.filter(pk=schedule.pk).update(**changes)
        shown = {name: {"old": getattr(schedule, name), "new": new} for name, new in changes.items()}
        audit.record("resume", [schedule], shown)
    return expiry_warnings(caller, "schedule") if "token_id" in changes else []


@transaction.atomic
def delete(schedule: Schedule) -> None:
    """Its jobs go on. The lock keeps out a run that would be stored while its others are deleted."""
    locked(schedule).delete()


def locked(schedule: Schedule) -> Schedule:
    """As it is now, until the transaction ends."""
    if current := Schedule.objects.select_for_update().filter(pk=schedule.pk).first():
        return current
    raise MissingError(f"Schedule {schedule} has just been deleted.")


def _fill(schedule: Schedule, data: Mapping[str, Any]) -> None:
    request = schemas.parse(_REQUEST, dict(data))
    if (request.job is None) == (request.pipeline is None):
        raise InvalidError([Problem(("job",), "Give either a job or a pipeline", "missing")])
    jobs = request.pipeline.steps if request.pipeline else [request.job]
    if any(job and job.interactive for job in jobs):
        field = "pipeline" if request.pipeline else "job"
        raise InvalidError.at(field, message="An interactive job needs a client, which a schedule does not have")
    for name, value in request:
        setattr(
            schedule, name, value.model_dump(mode="json", exclude_unset=True) if name in BODIES and value else value
        )


def _save(caller: User, schedule: Schedule) -> list[str]:
    requests, lookups, scope = submitting.job_requests(schedule), Lookups(caller), access.scope_of(caller)
    # Locked before the check, which refuses those that are missing.
    inputs = [lookups.input(key, of_anyone=False) for key in sorted({it.id for job in requests for it in job.inputs})]
    warnings = notifications.warnings(submitting.check(caller, schedule))
    schedule.token_id, schedule.queue_ids = scope.token_id, sorted({job.queue_id for job in requests})
    schedule.prerequisite_ids = sorted({each.job_id for job in requests for each in job.prerequisites})
    schedule.save()
    schedule.inputs.all().delete()
    ScheduleInput.objects.bulk_create(ScheduleInput(schedule=schedule, fileset=each) for each in inputs if each)
    return warnings + expiry_warnings(caller, "schedule")


def _next_time(schedule: Schedule) -> datetime:
    return times.next_after(schedule.cron, schedule.timezone, read_clock())
