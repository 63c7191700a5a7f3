"""Reads what the policy needs, in queries that do not grow with the history."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from django.db.models import Count, Sum

from jobs.catalogue.amounts import Amounts
from jobs.execution.health import working_engines
from jobs.models import Allocation, GpuLease, Host, Job, Queue
from jobs.scheduling.values import Candidate, HostView, Limits, Load, QueueView, Snapshot

CANDIDATE_COLUMNS = ("id", "queue_id", "plugin_id", "cpu_millis", "memory_bytes", "gpus", "waiting_replicas")


def candidate(job: Job) -> Candidate:
    each = Load(job.cpu_millis or 0, job.memory_bytes or 0, job.gpus, 1)
    return Candidate(job.id, job.queue_id, job.plugin_id, each, job.waiting_replicas)


def take_snapshot(candidates: Sequence[Candidate]) -> Snapshot:
    queue_use: defaultdict[int, Load] = defaultdict(Load)
    machine_use: defaultdict[str, Load] = defaultdict(Load)
    totals = Allocation.objects.values_list("queue", "host__machine").annotate(
        Sum("cpu_millis"), Sum("memory_bytes"), Sum("gpus"), Count("pk")
    )
    for queue_id, machine, *amounts in totals:
        load = Load(*map(int, amounts))
        queue_use[queue_id] += load
        machine_use[machine] += load

    leased_gpus: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    if any(job.each.gpus for job in candidates):
        for machine, gpu_id in GpuLease.objects.values_list("machine", "gpu_id"):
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
    rows = Queue.objects.filter(pk__in=queue_ids).values_list(
        "pk", "name", "maximum_allowed_resources", "maximum_allowed_worker_instances"
    )
    return {
        pk: QueueView(pk, name, Limits.of(Amounts.of(totals), None if instances < 0 else instances))
        for pk, name, totals, instances in rows
    }


def _hosts(plugin_ids: Collection[int]) -> dict[int, list[HostView]]:
    hosts = defaultdict(list)
    engines = working_engines().filter(plugin__in=plugin_ids)
    for host in Host.objects.filter(engine__in=engines, present=True).select_related("engine").order_by("pk"):
        engine = host.engine
        # A cluster that may not list its nodes reports one host of unknown size.
        unmeasured = engine.places_containers and host.cpu_millis is None
        limits = Limits(host.cpu_millis, host.memory_bytes, None if unmeasured else len(host.gpus))
        gpu_ids = tuple(gpu["id"] for gpu in host.gpus)
        hosts[engine.plugin_id].append(
            HostView(
                host.pk, host.name, host.machine, limits, engine.pk, engine.name, gpu_ids, engine.places_containers
            )
        )
    return hosts
