"""Whether a job fits, given what is held: every limit is checked here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from jobs.scheduling.arithmetic import how_many_fit, shortfall
from jobs.scheduling.budgets import Budgets
from jobs.scheduling.cohorts import Cohorts, excess, overlap
from jobs.scheduling.placement import EMPTY, Hosts
from jobs.scheduling.spare import free_slots
from jobs.scheduling.values import Candidate, Holding, Limits, Load, Refusal, Slot, Snapshot


class Room:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.holdings = list(snapshot.holdings)
        self.hosts = Hosts(snapshot.hosts, self.holdings, snapshot.closed_hosts)
        self.cohorts = Cohorts(snapshot.queues.values())
        self.queue_use = self.cohorts.use
        self._in_cohorts = {queue.id for queue in snapshot.queues.values() if queue.cohort}
        self._free_slots: dict[int, int] = {}
        self.owner_use: defaultdict[tuple[int | None, int], Load] = defaultdict(Load)
        self.budgets = Budgets(snapshot)
        for holding in self.holdings:
            self._charge(holding, holding.load)

    def fits(self, job: Candidate, avoiding: Collection[str] = ()) -> bool:
        return self.fits_queue(job) and not self._ruled_out(job) and self.hosts.have_room(job, avoiding)

    def fits_queue(self, job: Candidate, beside: Candidate | None = None) -> bool:
        """Within its queue's quota, less what is lent and plus what it may borrow."""
        queue = self.snapshot.queues[job.queue_id]
        kept = beside.need if beside and beside.queue_id == queue.id else EMPTY
        use = self.queue_use[queue.id] + kept
        if not queue.cohort:
            return _within(job, queue.limits, use)
        if not _within(job, self.cohorts.ceiling(queue, beside), use):
            return False
        if job.spare:
            return _within(job, queue.limits, use)
        # What cannot be preempted stays within the quota, so that all that is borrowed can be taken back.
        firm = self.cohorts.firm_use[queue.id] + (EMPTY if beside and beside.preemptible else kept)
        return job.preemptible or _within(job, queue.limits, firm)

    def borrows(self, job: Candidate) -> bool:
        """Whether it would take its queue beyond its quota, in a cohort."""
        queue = self.snapshot.queues[job.queue_id]
        return bool(queue.cohort) and overlap(job.need, excess(self.queue_use[queue.id] + job.need, queue))

    def has_guests(self) -> bool:
        """Whether any room is held by a spare job, or with borrowed quota."""
        borrowed = (excess(self.queue_use[pk], self.snapshot.queues[pk]) for pk in self._in_cohorts)
        return any(each != EMPTY for each in borrowed) or any(each.spare for each in self.holdings)

    def spare_slots(self, job: Candidate) -> int:
        if job.queue_id not in self._free_slots:
            queue, hosts = self.snapshot.queues[job.queue_id], self.snapshot.hosts.get(job.plugin_id, ())
            self._free_slots[queue.id] = free_slots(queue, hosts, self.holdings)
        return self._free_slots[job.queue_id]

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
        in_queue = self._queue_refusal(job)
        return on_hosts if in_queue.for_room and on_hosts and not on_hosts.for_room else in_queue

    def _queue_refusal(self, job: Candidate) -> Refusal:
        queue = self.snapshot.queues[job.queue_id]
        use, where, cohort = self.queue_use[queue.id], f"in queue {queue.name}", f"cohort {queue.cohort}"
        if _within(job, queue.limits, use):
            return Refusal(f"queue {queue.name} has lent the quota that it needs to {cohort}", for_room=True)
        borrows = self.borrows(job) and not job.spare
        if borrows and job.preemptible:
            if not _within(job, reach := self.cohorts.reach(queue), EMPTY):
                return Refusal(shortfall(job.need, reach, EMPTY, f"{where} with all that {cohort} may lend"))
            ceiling = self.cohorts.ceiling(queue)
            return Refusal(shortfall(job.need, ceiling, use, f"{where} with what {cohort} lends now"), for_room=True)
        words = shortfall(job.need, queue.limits, use, where)
        if borrows and not _within(job, queue.limits, self.cohorts.firm_use[queue.id]):
            words += f"; only a preemptible job may borrow from {cohort}"
        return Refusal(words, for_room=_within(job, queue.limits, EMPTY))

    def take(self, job: Candidate, until: float, avoiding: Collection[str] = ()) -> list[Slot]:
        """Hold room for the replicas that must start together. They must fit."""
        slots = self.spare_slots(job) if job.spare else 0
        placed = self.hosts.choose(job, avoiding)
        self.hosts.settle_workspace(job, placed[0][0].engine_id)
        self.budgets.take(job)
        for _, holding in placed:
            self.holdings.append(replace(holding, ends_by=until, preemptible=job.preemptible, spare=job.spare))
            self._charge(self.holdings[-1], holding.load)
        # Those of other queues are counted again, since a host of theirs may have become busy.
        self._free_slots = {job.queue_id: slots - job.together} if job.spare else {}
        return [slot for slot, _ in placed]

    def mark_stopping(self, victims: Iterable[Holding]) -> None:
        attempt_ids = {each.attempt_id for each in victims}
        self.holdings = [
            replace(each, stopping=True) if each.attempt_id in attempt_ids else each for each in self.holdings
        ]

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
        if holding.queue_id in self._in_cohorts and not holding.preemptible:
            self.cohorts.firm_use[holding.queue_id] += load

    def _ruled_out(self, job: Candidate) -> Refusal | None:
        """What keeps the job out however empty other people leave the queue."""
        queue, owner = self.snapshot.queues[job.queue_id], (job.queue_id, job.owner_id)
        if queue.paused:
            return Refusal(f"queue {queue.name} is paused")
        if words := self.budgets.refusal(job):
            return Refusal(words)
        if not self.fits_owner(job):
            where = f"for its owner in queue {queue.name}"
            return Refusal(shortfall(job.need, queue.owner_limits, self.owner_use[owner], where))
        return self._lack_of_slots(job) if job.spare else None

    def _lack_of_slots(self, job: Candidate) -> Refusal | None:
        queue = self.snapshot.queues[job.queue_id]
        if queue.spare_percent is None:
            return Refusal(f"queue {queue.name} offers no spare capacity")
        if (slots := self.spare_slots(job)) >= job.together:
            return None
        needs = f"needs {job.together} spare slot{'' if job.together == 1 else 's'}"
        return Refusal(f"{needs}; queue {queue.name} has {slots}, as it fills its hosts to {queue.spare_percent}%")


def _within(job: Candidate, limits: Limits, used: Load) -> bool:
    return how_many_fit(job.each, limits, used) >= job.together
