"""How a job that does not fit can come to fit: by waiting, or by preemption."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from jobs.scheduling.arithmetic import fullness
from jobs.scheduling.room import Room
from jobs.scheduling.values import Candidate, Holding, Limits, Load


@dataclass(frozen=True, slots=True)
class Claim:
    """Room that is kept for a job. Others may use it only if their timeouts end them in time."""

    job: Candidate
    due: float  # when the job fits at the latest; infinity if what it waits for has no timeout
    machines: Mapping[str, Load] = field(default_factory=dict)
    owner_only: bool = False  # it waits for its owner's cap, which is no concern of other owners

    def binds(self, job: Candidate, now: float) -> bool:
        return job.id != self.job.id and not now + job.duration <= self.due < math.inf

    def leaves_limits_for(self, job: Candidate, room: Room) -> bool:
        """Whether the queue's and the owner's limits hold both jobs."""
        if job.queue_id != self.job.queue_id:
            return True
        if job.owner_id == self.job.owner_id and not room.fits_owner(job, beside=self.job.need):
            return False
        return self.owner_only or room.fits_queue(job, beside=self.job.need)


def claim_room(room: Room, job: Candidate, leaving: Sequence[Holding] = ()) -> Claim | None:
    """Suppose that holdings end until the job fits: those that are leaving if given, or else all in its way."""
    # A job that waits only for its queue's limit keeps other queues off no host.
    lacks_hosts = not room.hosts.have_room(job)
    ending = leaving or [each for each in _in_the_way(room, job) if not each.awaits_children]
    with closing(_ending_in_turn(room, ending)) as moments:
        for moment in moments:
            if room.fits(job):
                return Claim(job, moment, room.hosts.preview(job) if lacks_hosts else {})
    return None


def claim_owner_room(room: Room, job: Candidate) -> Claim | None:
    """Keep an owner's later jobs from filling the cap that this one waits for."""
    owned = [each for each in room.holdings if (each.queue_id, each.owner_id) == (job.queue_id, job.owner_id)]
    with closing(_ending_in_turn(room, (each for each in owned if not each.awaits_children))) as moments:
        return next((Claim(job, moment, owner_only=True) for moment in moments if room.fits_owner(job)), None)


def controllers_in_the_way(room: Room, job: Candidate) -> list[int]:
    """The controllers that keep a child out for as long as they wait for their children."""
    if job.parent_id is None:
        return []
    if not (controllers := {each.job_id for each in _in_the_way(room, job) if each.awaits_children}):
        return []
    with room.without(each for each in room.holdings if not each.awaits_children):
        return [] if room.fits(job) else sorted(controllers)


def _in_the_way(room: Room, job: Candidate) -> list[Holding]:
    """What is held in the job's queue or on its hosts. What is written off has no known end, and is left out."""
    machines = {host.machine for host in room.snapshot.hosts.get(job.plugin_id, ())}
    return [
        each for each in room.holdings if each.queue_id and (each.queue_id == job.queue_id or each.machine in machines)
    ]


def _ending_in_turn(room: Room, holdings: Iterable[Holding]) -> Generator[float, None, None]:
    """Release each in the order of timeouts, and then of age, and yield its end. Closing puts them all back."""
    ended = []
    try:
        for holding in sorted(holdings, key=lambda each: (each.ends_by, each.attempt_id or math.inf)):
            room.release(holding)
            ended.append(holding)
            yield holding.ends_by
    finally:
        for holding in ended:
            room.hold(holding)


def choose_victims(room: Room, job: Candidate) -> list[Holding] | None:
    """As few as will do, beside those that are stopping anyway. None if preemption cannot make it fit."""
    stopping = [each for each in room.holdings if each.stopping]
    with room.without(stopping):
        if room.fits(job):
            return []
        units = _preemptible_units(room, job)
        with room.without(each for unit in units for each in unit):
            if not room.fits(job):
                return None
        for unit in units:
            with room.without(unit):
                if room.fits(job):
                    return unit
        return _fewest(room, job, units)


def _preemptible_units(room: Room, job: Candidate) -> list[list[Holding]]:
    """A gang goes whole, and an array by the replica. The lowest priority comes first, and then the youngest."""
    units = defaultdict(list)
    for each in room.holdings:
        if each.preemptible and not each.stopping and each.queue_id == job.queue_id and each.priority < job.priority:
            units[each.job_id, 0 if each.in_gang else each.attempt_id].append(each)
    return sorted(units.values(), key=lambda unit: (unit[0].priority, -unit[0].attempt_id))


def _fewest(room: Room, job: Candidate, units: list[list[Holding]]) -> list[Holding]:
    """Take them all, then spare each that can be spared: the smallest first, so that few large ones remain."""
    need = job.need
    yardstick = Limits(need.cpu_millis, need.memory_bytes, need.gpus, None if need.cpu_millis else need.replicas)

    def size(unit: list[Holding]) -> float:
        return fullness(yardstick, sum((each.load for each in unit), Load()))

    victims = []
    for unit in units:
        for holding in unit:
            room.release(holding)
    for unit in sorted(units, key=lambda unit: (size(unit), -unit[0].priority, unit[0].attempt_id)):
        for holding in unit:
            room.hold(holding)
        if not room.fits(job):
            victims += unit
            for holding in unit:
                room.release(holding)
    for holding in victims:
        room.hold(holding)
    return victims
