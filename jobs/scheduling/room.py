"""Whether a job fits, given what is held: every limit is checked here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from jobs.scheduling.arithmetic import how_many_fit, shortfall
from jobs.scheduling.placement import EMPTY, Hosts
from jobs.scheduling.values import Candidate, History, Holding, Hours, Load, Refusal, Slot, Snapshot


class Room:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.holdings = list(snapshot.holdings)
        self.hosts = Hosts(snapshot.hosts, self.holdings)
        self.queue_use: defaultdict[int | None, Load] = defaultdict(Load)
        self.owner_use: defaultdict[tuple[int | None, int], Load] = defaultdict(Load)
        self._queue_spent: defaultdict[int, Hours] = defaultdict(Hours)
        for holding in self.holdings:
            self._charge(holding, holding.load)
        for (queue_id, _), history in snapshot.history.items():
            self._queue_spent[queue_id] += history.spent

    def fits(self, job: Candidate, avoiding: Collection[str] = ()) -> bool:
        return self.fits_queue(job) and not self._ruled_out(job) and self.hosts.have_room(job, avoiding)

    def fits_queue(self, job: Candidate, beside: Load = EMPTY) -> bool:
        limits = self.snapshot.queues[job.queue_id].limits
        return how_many_fit(job.each, limits, self.queue_use[job.queue_id] + beside) >= job.together

    def fits_owner(self, job: Candidate, beside: Load = EMPTY) -> bool:
        limits = self.snapshot.queues[job.queue_id].owner_limits
        return how_many_fit(job.each, limits, self.owner_use[job.queue_id, job.owner_id] + beside) >= job.together

    def waits_for_owner(self, job: Candidate) -> bool:
        """Whether it is over its owner's cap, and would fit if nothing ran."""
        return not self.fits_owner(job) and self._when_idle.fits(job)

    @cached_property
    def _when_idle(self) -> "Room":
        return Room(replace(self.snapshot, holdings=()))

    def refusal(self, job: Candidate) -> Refusal | None:
        if ruled_out := self._ruled_out(job):
            return ruled_out
        on_hosts = None if self.hosts.have_room(job) else self.hosts.refusal(job)
        if self.fits_queue(job):
            return on_hosts
        queue = self.snapshot.queues[job.queue_id]
        could_fit = how_many_fit(job.each, queue.limits, EMPTY) >= job.together
        if could_fit and on_hosts and not on_hosts.for_room:
            return on_hosts
        words = shortfall(job.need, queue.limits, self.queue_use[queue.id], f"in queue {queue.name}")
        return Refusal(words, for_room=could_fit)

    def take(self, job: Candidate, until: float, avoiding: Collection[str] = ()) -> list[Slot]:
        """Hold room for the replicas that must start together. They must fit."""
        placed = self.hosts.choose(job, avoiding)
        self.hosts.settle_workspace(job, placed[0][0].engine_id)
        for _, holding in placed:
            self._charge(holding, holding.load)
            self.holdings.append(replace(holding, ends_by=until))
        return [slot for slot, _ in placed]

    def release(self, holding: Holding) -> None:
        self._charge(holding, holding.load * -1)
        self.hosts.release(holding)

    def hold(self, holding: Holding) -> None:
        self._charge(holding, holding.load)
        self.hosts.hold(holding)

    @contextmanager
    def without(self, holdings: Iterable[Holding]) -> Iterator[None]:
        """Suppose for a moment that these have ended."""
        holdings = list(holdings)
        for holding in holdings:
            self.release(holding)
        yield
        for holding in holdings:
            self.hold(holding)

    def _charge(self, holding: Holding, load: Load) -> None:
        self.queue_use[holding.queue_id] += load
        self.owner_use[holding.queue_id, holding.owner_id] += load

    def _ruled_out(self, job: Candidate) -> Refusal | None:
        """What keeps the job out however empty other people leave the queue."""
        queue, owner = self.snapshot.queues[job.queue_id], (job.queue_id, job.owner_id)
        if queue.paused:
            return Refusal(f"queue {queue.name} is paused")
        if words := _overspent(job, queue.budget, self._queue_spent[queue.id]):
            return Refusal(f"queue {queue.name} has used {words} this month")
        if words := _overspent(job, queue.owner_budget, self.snapshot.history.get(owner, History()).spent):
            return Refusal(f"its owner has used {words} in queue {queue.name} this month")
        if not self.fits_owner(job):
            where = f"for its owner in queue {queue.name}"
            return Refusal(shortfall(job.need, queue.owner_limits, self.owner_use[owner], where))
        return None


def _overspent(job: Candidate, budget: Hours, spent: Hours) -> str:
    if job.each.gpus and spent.gpu >= budget.gpu:
        return f"{spent.gpu:.6g} of its budget of {budget.gpu:g} GPU-hours"
    if job.each.cpu_millis and spent.cpu >= budget.cpu:
        return f"{spent.cpu:.6g} of its budget of {budget.cpu:g} CPU-hours"
    return ""
