"""The client's calls of schedules."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from resman.client.accounts import AccountCalls
from resman.client.calls import without_none
from resman.client.errors import NotFoundError
from resman.client.filters import all_of, equals, quoted
from resman.client.records import Record

ROUTE = "/schedules"
LABEL = "resman.schedule"  # of each of its jobs, with the schedule's name


class ScheduleRun(Record):
    id: int
    due_at: datetime | None  # None if someone asked for it
    outcome: str
    message: str
    job_id: int | None
    pipeline_id: int | None
    status: str | None
    created_at: datetime


class Schedule(Record):
    id: int
    name: str
    owner: str
    cron: str
    timezone: str
    allow_overlap: bool
    catch_up: bool
    job: dict[str, Any] | None
    pipeline: dict[str, Any] | None
    paused: bool
    next_run_at: datetime | None
    last_run: ScheduleRun | None
    problem: str | None


ScheduleLike = Schedule | int | str


def of_schedule(name: str) -> str:
    """A filter for `Client.jobs`."""
    return equals(f"labels[{quoted(LABEL)}]", name)


class ScheduleCalls(AccountCalls):
    """A name is that of one of the caller's own schedules."""

    def create_schedule(
        self,
        name: str,
        body: Mapping[str, Any],
        *,
        cron: str,
        timezone: str = "UTC",
        allow_overlap: bool = False,
        catch_up: bool = True,
    ) -> Schedule:
        """`body` is what `job_body`, `pipeline_body` or `file_body` returned."""
        fields = {
            "name": name,
            "cron": cron,
            "timezone": timezone,
            "allow_overlap": allow_overlap,
            "catch_up": catch_up,
        }
        return Schedule.model_validate(self._create(ROUTE, fields | _as_field(body), None))

    def update_schedule(
        self,
        schedule: ScheduleLike,
        body: Mapping[str, Any] | None = None,
        *,
        cron: str | None = None,
        timezone: str | None = None,
        allow_overlap: bool | None = None,
        catch_up: bool | None = None,
    ) -> Schedule:
        """What is not given stays. From then on it needs this client's token."""
        fields = without_none(cron=cron, timezone=timezone, allow_overlap=allow_overlap, catch_up=catch_up)
        fields |= {} if body is None else _as_field(body)
        changed = self.request("PATCH", self._schedule_route(schedule), json=fields, repeatable=True)
        return Schedule.model_validate(changed)

    def schedules(self, where: str | None = None) -> Iterator[Schedule]:
        """An administrator gets everyone's."""
        return map(Schedule.model_validate, self.iterate(ROUTE, where))

    def schedule(self, schedule: ScheduleLike) -> Schedule:
        if not isinstance(schedule, str):
            return Schedule.model_validate(self.request("GET", self._schedule_route(schedule)))
        own = equals("owner", self.me().username)
        if found := next(self.schedules(all_of(own, equals("name", schedule))), None):
            return found
        raise NotFoundError(f"You have no schedule named {schedule}.")

    def schedule_runs(self, schedule: ScheduleLike, where: str | None = None) -> Iterator[ScheduleRun]:
        """Newest first."""
        found = self.iterate(f"{self._schedule_route(schedule)}/runs", where, newest_first=True)
        return map(ScheduleRun.model_validate, found)

    def pause_schedule(self, schedule: ScheduleLike) -> Schedule:
        return self._switch_schedule(schedule, "pause")

    def resume_schedule(self, schedule: ScheduleLike) -> Schedule:
        return self._switch_schedule(schedule, "resume")

    def run_schedule(self, schedule: ScheduleLike, *, force: bool = False) -> ScheduleRun:
        """Submits it now. While an earlier run is live that takes `force`, unless the schedule allows overlap."""
        route = f"{self._schedule_route(schedule)}/run-now"
        return ScheduleRun.model_validate(self._create(route, {"force": force}, None))

    def delete_schedule(self, schedule: ScheduleLike) -> None:
        """Its jobs go on."""
        self.request("DELETE", self._schedule_route(schedule))

    def _switch_schedule(self, schedule: ScheduleLike, verb: str) -> Schedule:
        route = f"{self._schedule_route(schedule)}/{verb}"
        return Schedule.model_validate(self.request("POST", route, repeatable=True))

    def _schedule_route(self, schedule: ScheduleLike) -> str:
        if isinstance(schedule, str):
            schedule = self.schedule(schedule)
        return f"{ROUTE}/{schedule if isinstance(schedule, int) else schedule.id}"


def _as_field(body: Mapping[str, Any]) -> dict[str, Any]:
    return {"pipeline" if "steps" in body else "job": dict(body)}
