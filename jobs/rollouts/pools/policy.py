"""How many runners to start, and which to retire. It reads no clock and no database."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

MAX_PENDING = 4  # of a pool's jobs. The next are submitted as these are admitted, so a full queue gathers no more.
HEALTHY_AFTER = timedelta(minutes=1)
LONGEST_PAUSE = timedelta(minutes=5)
FORGIVEN_AFTER = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class Bounds:
    minimum: int
    maximum: int
    rollouts_per_runner: int

    def wanted(self, open_rollouts: int) -> int:
        return max(self.minimum, min(self.maximum, ceil(open_rollouts / self.rollouts_per_runner)))


@dataclass(frozen=True, slots=True)
class Member:
    job_id: int
    pending: bool = False  # its queue has not admitted it
    rollouts: int = 0  # that it holds
    retiring: bool = False


@dataclass(frozen=True, slots=True)
class Plan:
    start: int
    retire: list[int]  # if they are still idle
    wind_down: list[int]  # those above the maximum, which take nothing new and finish what they hold
    has_surplus: bool


def plan(bounds: Bounds, queued: int, members: Sequence[Member], *, surplus_is_old: bool) -> Plan:
    serving = [each for each in members if not each.retiring]
    serving.sort(key=lambda each: (not each.pending, each.rollouts, -each.job_id))  # the most dispensable first
    excess = max(0, len(serving) - bounds.maximum)
    wind_down, serving = serving[:excess], serving[excess:]

    lacking = bounds.wanted(queued + sum(each.rollouts for each in serving)) - len(serving)
    room = min(bounds.maximum - len(members), MAX_PENDING - sum(each.pending for each in serving))
    surplus = serving[: max(0, -lacking)]
    return Plan(
        start=max(0, min(lacking, room)),
        retire=[each.job_id for each in surplus if not each.rollouts and (each.pending or surplus_is_old)],
        wind_down=[each.job_id for each in wind_down],
        has_surplus=bool(surplus),
    )


def is_crash(lived: timedelta, *, succeeded: bool, worked: bool) -> bool:
    """Of a runner that ended by itself. One that exits with 0 at once and has done nothing would loop too."""
    return lived < HEALTHY_AFTER and not (succeeded and worked)


def paused_until(failures: int, failed_at: datetime) -> datetime:
    return failed_at + min(timedelta(seconds=2 ** min(failures, 30)), LONGEST_PAUSE)


def is_forgiven(failures: int, failed_at: datetime, now: datetime) -> bool:
    return now >= paused_until(failures, failed_at) + FORGIVEN_AFTER
