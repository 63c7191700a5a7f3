"""Which host takes each replica."""

import heapq
from collections import defaultdict

from jobs.scheduling.room import fullness, how_many_fit, shortfall
from jobs.scheduling.values import HostView, Load, Refusal, Slot, Snapshot

NO_HOST = Refusal("no worker reaches a host of this queue's plugin")


class Hosts:
    """The hosts of a snapshot, filling up as a plan grows."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._by_plugin = snapshot.hosts
        self._used: defaultdict[str, Load] = defaultdict(Load, snapshot.machine_use)
        self._leased: defaultdict[str, frozenset[str]] = defaultdict(frozenset, snapshot.leased_gpus)

    def refusal(self, plugin_id: int, each: Load, replicas: int) -> Refusal | None:
        hosts = self._by_plugin.get(plugin_id)
        if not hosts:
            return NO_HOST
        room = sum(self._room(host, each) for host in hosts)
        if room >= replicas or self._left_to_runtime(plugin_id, each, replicas):
            return None
        if len(hosts) == 1:
            return Refusal(self._shortfall(hosts[0], each * replicas))
        if room:
            return Refusal(f"needs room for {replicas} replicas; the {len(hosts)} hosts have room for {room}")
        nearest = min(hosts, key=lambda host: self._distance(host, each))
        return Refusal(f"{self._shortfall(nearest, each)}, the nearest of {len(hosts)} hosts")

    def take(self, plugin_id: int, each: Load, replicas: int) -> tuple[Slot, ...]:
        """Place replicas for which there is no refusal."""
        hosts = self._by_plugin[plugin_id]
        if self._left_to_runtime(plugin_id, each, replicas):
            return (Slot(hosts[0].engine_id, None, hosts[0].engine_name),) * replicas
        best = [(self._preference(host), index) for index, host in enumerate(hosts) if self._room(host, each)]
        heapq.heapify(best)
        slots = []
        for _ in range(replicas):
            _, index = heapq.heappop(best)
            slots.append(self._occupy(hosts[index], each))
            if self._room(hosts[index], each):
                heapq.heappush(best, (self._preference(hosts[index]), index))
        return tuple(slots)

    def _left_to_runtime(self, plugin_id: int, each: Load, replicas: int) -> bool:
        """A cluster that is too small even when empty may grow, and can say best why it does not."""
        hosts = self._by_plugin[plugin_id]
        return hosts[0].engine_places and sum(how_many_fit(each, host.limits, Load()) for host in hosts) < replicas

    def _preference(self, host: HostView) -> tuple[int, float, int]:
        """Fewest free GPUs first, to keep whole machines for large GPU jobs; then the least busy."""
        used = self._used[host.machine]
        return (host.limits.gpus or 0) - used.gpus, fullness(host.limits, used), used.replicas

    def _distance(self, host: HostView, each: Load) -> tuple[int, bool, float]:
        lacks_gpus = 0 if host.limits.gpus is None else max(0, each.gpus - host.limits.gpus)
        too_small = not how_many_fit(each, host.limits, Load())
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
        return shortfall(need, host.limits, self._use_of(host), f"on host {host.name}")

    def _occupy(self, host: HostView, each: Load) -> Slot:
        self._used[host.machine] += each
        if host.engine_places:
            return Slot(host.engine_id, host.id, host.engine_name)
        gpu_ids = tuple(gpu for gpu in host.gpu_ids if gpu not in self._leased[host.machine])[: each.gpus]
        self._leased[host.machine] |= frozenset(gpu_ids)
        return Slot(host.engine_id, host.id, host.name, host.machine, gpu_ids)
