"""Which host takes each replica."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from jobs.scheduling.arithmetic import fullness, how_many_fit, shortfall
from jobs.scheduling.eligibility import Eligibility
from jobs.scheduling.values import Candidate, Holding, HostView, Load, Refusal, Slot

NO_HOST = Refusal("no worker reaches a host of this queue's plugin")
NO_WORKSPACE_HOST = Refusal("no worker reaches the host that holds its workspace")
WORKSPACE_ELSEWHERE = Refusal("its workspace is on none of the hosts that would do")
EMPTY = Load()


class Hosts:
    """The hosts of a snapshot, with what is in use on them."""

    def __init__(
        self,
        by_plugin: Mapping[int, Sequence[HostView]],
        holdings: Iterable[Holding],
        closed: Mapping[int, Sequence[HostView]] | None = None,
    ) -> None:
        self._by_plugin, self._closed = by_plugin, closed or {}
        self._eligibility: dict[object, Eligibility] = {}
        self._used: defaultdict[str | None, Load] = defaultdict(Load)
        self._leased: defaultdict[str | None, set[str]] = defaultdict(set)
        self._workspace_engines: dict[int, int] = {}  # those that this plan has settled
        for holding in holdings:
            self.hold(holding)

    def hold(self, holding: Holding) -> None:
        self._used[holding.machine] += holding.load
        self._leased[holding.machine].update(holding.gpu_ids)

    def release(self, holding: Holding) -> None:
        self._used[holding.machine] -= holding.load
        self._leased[holding.machine].difference_update(holding.gpu_ids)

    def have_room(self, job: Candidate, avoiding: Collection[str] = ()) -> bool:
        on_hosts = any(self._hold_together(hosts, job, avoiding) for hosts in self._choices(job))
        return on_hosts or self._left_to_runtime(job) is not None

    def refusal(self, job: Candidate) -> Refusal:
        """Why they have no room."""
        eligible = self.eligibility(job)
        withheld = eligible.withheld(self._settled_engine(job))
        if choices := self._choices(job):
            words = self._lack_of_room(job, choices)
            for_room = any(_capacity(hosts, job.each) >= job.together for hosts in choices)
            return Refusal(f"{words}; of its other hosts, {withheld}" if withheld else words, for_room)
        if withheld:
            return Refusal(f"of the hosts that would do, {withheld}")
        if not (in_reach := self._in_reach(job)):
            return NO_HOST
        if not self._within_one_engine(in_reach, job):
            return NO_WORKSPACE_HOST
        return WORKSPACE_ELSEWHERE if eligible.suited else Refusal(eligible.why_none_suits)

    def choose(self, job: Candidate, avoiding: Collection[str] = ()) -> list[tuple[Slot, Holding]]:
        """Place and hold the replicas that must start together. There must be room."""
        if roomy := [hosts for hosts in self._choices(job) if self._hold_together(hosts, job, avoiding)]:
            hosts = min(roomy, key=lambda hosts: min(map(self._preference, hosts))) if len(roomy) > 1 else roomy[0]
            return self._spread([host for host in hosts if host.machine not in avoiding], job)
        node = self._left_to_runtime(job)
        assert node
        return [(Slot(node.engine_id, None, node.engine_name), _holding(job, None))] * job.together

    def eligibility(self, job: Candidate) -> Eligibility:
        if (known := self._eligibility.get(wishes := job.wishes)) is None:
            known = self._eligibility[wishes] = Eligibility(job, self._in_reach(job))
        return known

    def settle_workspace(self, job: Candidate, engine_id: int) -> None:
        if job.workspace_id:
            self._workspace_engines[job.workspace_id] = engine_id

    def preview(self, job: Candidate) -> dict[str, Load]:
        """What the job would hold, by machine. There must be room."""
        loads: defaultdict[str, Load] = defaultdict(Load)
        for _, holding in self.choose(job):
            if holding.machine:
                loads[holding.machine] += holding.load
                self.release(holding)
        return loads

    def too_full(self, job: Candidate, kept: Mapping[str, Load]) -> set[str]:
        """The machines on which the job would eat into what is kept there."""
        return {
            host.machine
            for host in self.eligibility(job).open
            if host.machine in kept
            and how_many_fit(job.each, host.limits, self._use_of(host) + kept[host.machine]) < job.together
        }

    def _in_reach(self, job: Candidate) -> list[HostView]:
        return [*self._by_plugin.get(job.plugin_id, ()), *self._closed.get(job.plugin_id, ())]

    def _choices(self, job: Candidate) -> list[Sequence[HostView]]:
        """The sets of hosts within one of which the job must stay."""
        return self._within_one_engine(self.eligibility(job).open, job)

    def _within_one_engine(self, hosts: Sequence[HostView], job: Candidate) -> list[Sequence[HostView]]:
        """Only a workspace asks for that."""
        if not job.workspace_id:
            return [hosts] if hosts else []
        by_engine = defaultdict(list)
        for host in hosts:
            by_engine[host.engine_id].append(host)
        settled = self._settled_engine(job)
        return [its_hosts for engine_id, its_hosts in by_engine.items() if settled in (None, engine_id)]

    def _settled_engine(self, job: Candidate) -> int | None:
        return job.engine_id or self._workspace_engines.get(job.workspace_id or 0)

    def _lack_of_room(self, job: Candidate, choices: Sequence[Sequence[HostView]]) -> str:
        hosts = max(choices, key=lambda hosts: sum(self._room(host, job.each) for host in hosts))
        if len(hosts) == 1:
            return self._shortfall(hosts[0], job.need)
        if room := sum(self._room(host, job.each) for host in hosts):
            return f"needs room for {job.together} replicas; the {len(hosts)} hosts have room for {room}"
        nearest = min(hosts, key=lambda host: self._distance(host, job.each))
        return f"{self._shortfall(nearest, job.each)}, the nearest of {len(hosts)} hosts"

    def _hold_together(self, hosts: Sequence[HostView], job: Candidate, avoiding: Collection[str]) -> bool:
        missing = job.together
        for host in hosts:
            if host.machine not in avoiding and (missing := missing - self._room(host, job.each)) <= 0:
                return True
        return False

    def _left_to_runtime(self, job: Candidate) -> HostView | None:
        """A node of a cluster that is too small even when empty. It may grow, and can say best why it does not."""
        if job.is_particular:  # nothing is known of the nodes that it would add
            return None
        for nodes in self._within_one_engine(self._by_plugin.get(job.plugin_id, ()), job):
            if nodes[0].engine_places:
                suited = self.eligibility(job).suited
                usable = [host for host in suited if not job.workspace_id or host.engine_id == nodes[0].engine_id]
                if _capacity(usable, job.each) < job.together:
                    return nodes[0]
        return None

    def _spread(self, hosts: Sequence[HostView], job: Candidate) -> list[tuple[Slot, Holding]]:
        # A gang's members talk to each other, so they share a host if one holds them all.
        if whole := [host for host in hosts if self._room(host, job.each) >= job.together]:
            host = min(whole, key=self._preference)
            return [self._occupy(host, job) for _ in range(job.together)]
        best = [(self._preference(host), index) for index, host in enumerate(hosts) if self._room(host, job.each)]
        heapq.heapify(best)
        placed = []
        for _ in range(job.together):
            _, index = heapq.heappop(best)
            placed.append(self._occupy(hosts[index], job))
            if self._room(hosts[index], job.each):
                heapq.heappush(best, (self._preference(hosts[index]), index))
        return placed

    def _preference(self, host: HostView) -> tuple[int, float, int]:
        """Fewest free GPUs first, to keep whole machines for large GPU jobs; then the least busy."""
        used = self._used[host.machine]
        return (host.limits.gpus or 0) + host.unsuitable_gpus - used.gpus, fullness(host.limits, used), used.replicas

    def _distance(self, host: HostView, each: Load) -> tuple[int, bool, float]:
        lacks_gpus = 0 if host.limits.gpus is None else max(0, each.gpus - host.limits.gpus)
        too_small = not how_many_fit(each, host.limits, EMPTY)
        return lacks_gpus, too_small, fullness(host.limits, self._use_of(host) + each)

    def _room(self, host: HostView, each: Load) -> int:
        return how_many_fit(each, host.limits, self._use_of(host))

    def _use_of(self, host: HostView) -> Load:
        used = self._used[host.machine]
        if host.engine_places or not used.gpus:
            return used
        # Only leases on the GPUs that this host lists count: another plugin may list the machine's others.
        held = len(self._leased[host.machine].intersection(host.gpu_ids))
        return Load(used.cpu_millis, used.memory_bytes, held, used.replicas)

    def _shortfall(self, host: HostView, need: Load) -> str:
        counted = " (of GPUs that meet its requirements)" if host.unsuitable_gpus else ""
        return shortfall(need, host.limits, self._use_of(host), f"on host {host.name}{counted}")

    def _occupy(self, host: HostView, job: Candidate) -> tuple[Slot, Holding]:
        leased, gpus = self._leased[host.machine], 0 if host.engine_places else job.each.gpus
        gpu_ids = tuple(gpu for gpu in host.gpu_ids if gpu not in leased)[:gpus] if gpus else ()
        self.hold(holding := _holding(job, host.machine, gpu_ids))
        place = host.engine_name if host.engine_places else host.name
        return Slot(host.engine_id, host.id, place, host.machine, gpu_ids), holding


def _capacity(hosts: Sequence[HostView], each: Load) -> int:
    return sum(how_many_fit(each, host.limits, EMPTY) for host in hosts)


def _holding(job: Candidate, machine: str | None, gpu_ids: tuple[str, ...] = ()) -> Holding:
    return Holding(job.queue_id, job.owner_id, machine, job.each, gpu_ids, job_id=job.id)
