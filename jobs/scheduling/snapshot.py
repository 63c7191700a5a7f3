"""Reads what the policy needs, in queries that do not grow with the history."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from jobs import sql
from jobs.catalogue.amounts import Amounts
from jobs.execution.health import WORKING_ENGINES_SQL, silence_seconds
from jobs.models import Job
from jobs.scheduling.values import Candidate, HostView, Limits, Load, QueueView, Snapshot

USE = """
    SELECT held.queue_id, host.machine,
           sum(held.cpu_millis)::bigint, sum(held.memory_bytes), sum(held.gpus), count(*)
    FROM jobs_allocation AS held LEFT JOIN jobs_host AS host ON host.id = held.host_id
    GROUP BY 1, 2
"""
QUEUES = """
    SELECT id, name, maximum_allowed_resources, maximum_allowed_worker_instances
    FROM jobs_queue WHERE id = ANY(%(ids)s::bigint[])
"""
HOSTS = f"""
    SELECT engine.plugin_id, engine.id, engine.name, engine.places_containers,
           host.id, host.name, host.machine, host.cpu_millis, host.memory_bytes, host.gpus
    FROM ({WORKING_ENGINES_SQL}) AS engine JOIN jobs_host AS host ON host.engine_id = engine.id
    WHERE host.present AND engine.plugin_id = ANY(%(ids)s::bigint[])
    ORDER BY host.id
"""


def candidate(job: Job) -> Candidate:
    each = Load(job.cpu_millis or 0, job.memory_bytes or 0, job.gpus, 1)
    return Candidate(job.id, job.queue_id, job.plugin_id, each, job.waiting_replicas)


def take_snapshot(candidates: Sequence[Candidate]) -> Snapshot:
    queue_use: defaultdict[int, Load] = defaultdict(Load)
    machine_use: defaultdict[str, Load] = defaultdict(Load)
    for queue_id, machine, *amounts in sql.run(USE):
        load = Load(*map(int, amounts))
        queue_use[queue_id] += load
        machine_use[machine] += load

    leased_gpus: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    if any(job.each.gpus for job in candidates):
        for machine, gpu_id in sql.run("SELECT machine, gpu_id FROM jobs_gpulease"):
            leased_gpus[machine] |= {gpu_id}

    return Snapshot(
        queues=_queues({job.queue_id for job in candidates}),
        hosts=_hosts({job.plugin_id for job in candidates}),
        queue_use=queue_use,
        machine_use=machine_use,
        leased_gpus=leased_gpus,
        candidates=candidates,
    )


def _queues(queue_ids: Collection[int]) -> dict[int, QueueView]:
    rows = sql.run(QUEUES, ids=sql.id_array(queue_ids))
    return {
        pk: QueueView(pk, name, Limits.of(Amounts.of(totals), None if instances < 0 else instances))
        for pk, name, totals, instances in rows
    }


def _hosts(plugin_ids: Collection[int]) -> dict[int, list[HostView]]:
    hosts = defaultdict(list)
    rows = sql.run(HOSTS, ids=sql.id_array(plugin_ids), silence=float(silence_seconds()))
    for plugin_id, engine_id, engine_name, places, host_id, name, machine, cpu_millis, memory_bytes, gpus in rows:
        # A cluster that may not list its nodes reports one host of unknown size.
        limits = Limits(cpu_millis, memory_bytes, None if places and cpu_millis is None else len(gpus))
        gpu_ids = tuple(gpu["id"] for gpu in gpus)
        hosts[plugin_id].append(HostView(host_id, name, machine, limits, engine_id, engine_name, gpu_ids, places))
    return hosts
