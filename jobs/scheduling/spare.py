"""How many more replicas of spare jobs a queue may start."""

from collections.abc import Iterable, Sequence

from jobs.scheduling.values import Holding, HostView, QueueView


def free_slots(queue: QueueView, hosts: Sequence[HostView], holdings: Iterable[Holding]) -> int:
    """Its share of the hosts, less one for each spare replica of its own and for each host that is otherwise busy."""
    hosts = [host for host in hosts if queue.id not in host.unselected_by]
    spare_replicas, busy_machines = 0, set()
    for holding in holdings:
        if holding.spare and holding.queue_id == queue.id:
            spare_replicas += holding.load.replicas
        else:
            busy_machines.add(holding.machine)
    busy = sum(host.machine in busy_machines or host.reservation_id is not None for host in hosts)
    return max(0, len(hosts) * (queue.spare_percent or 0) // 100 - busy - spare_replicas)
