"""Schedules, and what became of their times."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from django.contrib.auth.models import User
from django.db.models import QuerySet
from pydantic import BaseModel, ConfigDict, Field, create_model
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access, schedules
from jobs.models import JobStatus, RunOutcome, Schedule, ScheduleRun
from jobs.util.choices import one_of
from jobs.util.errors import InvalidError
from resman.api import parsing
from resman.api.idempotency import idempotently, takes_idempotency_key
from resman.api.odata.resources import SCHEDULE_RUNS, SCHEDULES
from resman.api.openapi import operation
from resman.api.paging import PageQuery
from resman.api.resources.schemas import Object, construct, own_fields
from resman.api.views import ApiViewSet, find

EXAMPLE: Object = {"name": "nightly", "cron": "0 2 * * *", "job": {"name": "train", "queue_id": 1, "application_id": 1}}


class ScheduleCreate(schedules.ScheduleRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})


_OPTIONAL: Object = {
    name: (field.annotation, Field(default_factory=lambda: None, description=field.description))
    for name, field in schedules.ScheduleFields.model_fields.items()
}
ScheduleUpdate = create_model(
    "ScheduleUpdate", __doc__="What is left out stays. A `job` or a `pipeline` replaces the whole body.", **_OPTIONAL
)


class RunNow(parsing.Body):
    force: bool = Field(False, description="Submit even if an earlier run is live.")


class ScheduleRunRead(BaseModel):
    id: int
    due_at: datetime | None = Field(description="The time that it is for. Null if someone asked for it.")
    outcome: Annotated[str, one_of(RunOutcome)]
    message: str = Field(description="Why it was skipped or refused, or why it came at another time.")
    job_id: int | None
    pipeline_id: int | None
    status: Annotated[str, one_of(JobStatus)] | None = Field(description="Of its job or pipeline, while that is kept.")
    created_at: datetime


class ScheduleRead(BaseModel):
    id: int
    name: str
    owner: str
    cron: str
    timezone: str
    allow_overlap: bool
    catch_up: bool
    job: Object | None
    pipeline: Object | None
    paused: bool
    next_run_at: datetime | None = Field(description="Null while it is paused.")
    last_run: ScheduleRunRead | None
    token_id: int | None = Field(description="The token that saved it last. It submits only while that works.")
    problem: str | None = Field(description="Why its next run will be refused, if its token has ended.")
    created_at: datetime


addressing = partial(operation, reply=ScheduleRead, refusals=(404,))


class Schedules(ApiViewSet):
    @operation("schedules-get_schedules", "List schedules", query=PageQuery, reply=ScheduleRead)
    def list(self, request: Request) -> Response:
        return self.page(self._visible(), SCHEDULES, _render)

    @takes_idempotency_key
    @operation(
        "schedules-create_schedule", "Create a schedule", body=ScheduleCreate, reply=ScheduleRead, refusals=(403, 409)
    )
    def create(self, request: Request) -> Response:
        """Its job or pipeline is refused as a submission would be."""
        data = parsing.read_object(request)

        def store() -> int:
            schedule, self.warnings = schedules.create(self._caller, data)
            return schedule.pk

        return self.retrieve(request, str(idempotently(self.user, request, store)))

    @addressing("schedules-get_schedule", "Read a schedule")
    def retrieve(self, request: Request, schedule_id: str) -> Response:
        return Response(_render([self._find(schedule_id)])[0])

    @addressing("schedules-update_schedule", "Change a schedule", body=ScheduleUpdate, refusals=(403, 404, 409))
    def partial_update(self, request: Request, schedule_id: str) -> Response:
        """Only its owner may. From then on it needs this token."""
        schedule, data = self._find(schedule_id), parsing.read_object(request)
        if data.get("name", schedule.name) != schedule.name:
            raise InvalidError.at("name", message="A schedule keeps its name, by which its jobs are found")
        self.warnings = schedules.change(self._caller, schedule, data)
        return self.retrieve(request, schedule_id)

    @addressing("schedules-delete_schedule", "Delete a schedule, and leave its jobs", reply=None)
    def destroy(self, request: Request, schedule_id: str) -> Response:
        schedules.delete(self._find(schedule_id))
        return Response(status=204)

    @addressing("schedules-pause_schedule", "Pause a schedule")
    def pause(self, request: Request, schedule_id: str) -> Response:
        schedules.pause(self._find(schedule_id))
        return self.retrieve(request, schedule_id)

    @addressing("schedules-resume_schedule", "Resume a schedule from its next time", refusals=(404, 409))
    def resume(self, request: Request, schedule_id: str) -> Response:
        """If its token has ended, this one takes its place, provided that it is the owner's."""
        self.warnings = schedules.resume(self._caller, self._find(schedule_id))
        return self.retrieve(request, schedule_id)

    @takes_idempotency_key
    @operation(
        "schedules-run_now",
        "Submit a schedule's job or pipeline now",
        body=RunNow,
        body_is_optional=True,
        reply=ScheduleRunRead,
        refusals=(404, 409),
    )
    def run_now(self, request: Request, schedule_id: str) -> Response:
        """Also while it is paused. Its times stay as they are."""
        schedule, force = self._find(schedule_id), bool(request.body) and self.body(RunNow).force
        run = partial(schedules.run_now, schedule, by=self.user.username, force=force)
        run_id = idempotently(self.user, request, lambda: run().pk)
        return Response(_render_runs([find(schedule.runs.all(), f"run {run_id} any more", pk=run_id)])[0])

    @addressing("schedules-get_runs", "List what became of a schedule's times", query=PageQuery, reply=ScheduleRunRead)
    def runs(self, request: Request, schedule_id: str) -> Response:
        return self.page(self._find(schedule_id).runs.all(), SCHEDULE_RUNS, _render_runs)

    @property
    def _caller(self) -> User:
        return access.user_behind(self.user)

    def _find(self, schedule_id: str) -> Schedule:
        return find(self._visible(), f"schedule {schedule_id}", pk=parsing.parse_id("schedule_id", schedule_id))

    def _visible(self) -> QuerySet[Schedule]:
        return schedules.with_token_state(access.visible_schedules(self.user)).select_related("owner")


def _render(found: Sequence[Any]) -> list[ScheduleRead]:
    runs = schedules.last_runs(found)
    last_runs = dict(zip(runs, _render_runs(runs.values()), strict=True))

    def read(it: Any) -> ScheduleRead:
        others = {"last_run": last_runs.get(it.pk), "problem": None if it.has_token else schedules.NO_TOKEN}
        return construct(ScheduleRead, own_fields(ScheduleRead, it, owner=it.owner.username, **others))

    return list(map(read, found))


def _render_runs(runs: Collection[ScheduleRun]) -> list[ScheduleRunRead]:
    statuses = schedules.statuses(runs)
    return [construct(ScheduleRunRead, own_fields(ScheduleRunRead, run, status=statuses[run.pk])) for run in runs]
