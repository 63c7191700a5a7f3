"""How a job that does not fit can come to fit: by waiting, or by preemption."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jobs.scheduling.arithmetic import fullness
from jobs.scheduling.room import Room
from jobs.scheduling.values import Candidate, Holding, Limits, Load


@dataclass(frozen=True, slots=True)
class Claim:
    """Room that is kept for a job. Others may use it only if their timeouts end them in time."""

    job_id: int
    due: float  # when the job fits at the latest; infinity if what it waits for has no timeout
    queue_id: int | None  # None if the queue has room, and only hosts lack it
    machines: frozenset[str]


def claim_room(room: Room, job: Candidate, leaving: Sequence[Holding] = ()) -> Claim | None:
    """Suppose that holdings end, those that are leaving first and then by their timeouts, until the job fits."""
    lacks_queue, lacks_hosts = not room.fits_queue(job), not room.hosts.have_room(job)
    machines = {host.machine for host in room.snapshot.hosts.get(job.plugin_id, ())}
    ending = leaving or [
        each
        for each in room.holdings
        if each.queue_id and not each.awaits_children and (each.queue_id == job.queue_id or each.machine in machines)
    ]
    claim, ended = None, []
    for holding in sorted(ending, key=lambda each: (each.ends_by, each.attempt_id)):
        room.release(holding)
        ended.append(holding)
        if room.fits(job):
            placed = [
                held for _, held in room.hosts.choose(replace(job, workspace_id=job.engine_id and job.workspace_id))
            ]
            for held in placed:
                if held.machine:
                    room.hosts.release(held)
            kept = frozenset(held.machine for held in placed if held.machine and lacks_hosts)
            claim = Claim(job.id, holding.ends_by, job.queue_id if lacks_queue else None, kept)
            break
    for holding in ended:
        room.hold(holding)
    return claim


def controllers_in_the_way(room: Room, job: Candidate) -> list[int]:
    """The controllers that keep a child out for as long as they wait for their children."""
    if job.parent_id is None or not any(each.awaits_children for each in room.holdings):
        return []
    with room.without(each for each in room.holdings if not each.awaits_children):
        return [] if room.fits(job) else sorted({each.job_id for each in room.holdings if each.awaits_children})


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
    need = job.each * job.together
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
