"""Reads the hosts that take work, as the policy sees them."""

from collections import defaultdict
from collections.abc import Sequence

from jobs import sql
from jobs.execution.health import WORKING_ENGINES_SQL, silence_seconds
from jobs.scheduling.values import Candidate, HostView, Limits

HOSTS = f"""
    SELECT engine.plugin_id, engine.id, engine.name, engine.places_containers,
           host.id, host.name, host.machine, host.cpu_millis, host.memory_bytes, host.gpus
    FROM ({WORKING_ENGINES_SQL}) AS engine JOIN jobs_host AS host ON host.engine_id = engine.id
    WHERE host.present AND engine.plugin_id = ANY(%(ids)s::bigint[])
    ORDER BY host.id
"""


def read_hosts(candidates: Sequence[Candidate]) -> dict[int, list[HostView]]:
    hosts = defaultdict(list)
    rows = sql.run(HOSTS, ids=sql.id_array({job.plugin_id for job in candidates}), silence=float(silence_seconds()))
    for plugin_id, engine_id, engine_name, places, host_id, name, machine, cpu_millis, memory_bytes, gpus in rows:
        # A cluster that may not list its nodes reports one host of unknown size.
        limits = Limits(cpu_millis, memory_bytes, None if places and cpu_millis is None else len(gpus))
        gpu_ids = tuple(gpu["id"] for gpu in gpus)
        hosts[plugin_id].append(HostView(host_id, name, machine, limits, engine_id, engine_name, gpu_ids, places))
    return hosts
