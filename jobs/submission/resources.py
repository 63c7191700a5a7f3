"""How much each replica gets, and whether the queue could ever give it."""

from jobs.catalogue.amounts import CPU, MEMORY, Amounts, Dimension, excesses
from jobs.errors import InvalidError, Problem
from jobs.models import Queue
from plugins.values import Resources


def resolve_resources(requested: Amounts, configured: Amounts, queue: Queue) -> Resources:
    """From the job's values, the runtime config's and the queue's."""
    default, maximum = Amounts.of(queue.default_resources), Amounts.of(queue.maximum_resources)

    def limit_and_share(dimension: Dimension) -> tuple[int | None, int | None]:
        chosen = _first(dimension.of(requested), dimension.of(configured))
        usual, most = dimension.of(default), dimension.of(maximum)
        if chosen is None and usual is not None and most is not None:
            return most, min(usual, most)
        limit = _first(chosen, most, usual)
        return limit, limit

    cpu, guaranteed_cpu = limit_and_share(CPU)
    memory, guaranteed_memory = limit_and_share(MEMORY)
    says_nothing = requested == configured == Amounts()
    gpus = _first(requested.gpus, configured.gpus, default.gpus, maximum.gpus if says_nothing else None)
    return Resources(
        cpu_millis=cpu,
        memory_bytes=memory,
        gpus=gpus or 0,
        guaranteed_cpu_millis=guaranteed_cpu,
        guaranteed_memory_bytes=guaranteed_memory,
    )


def check_fit(resources: Resources, replicas: int, queue: Queue) -> None:
    """Refuse a job that would wait for ever, even on an empty queue."""
    each = Amounts(resources.cpu_millis, resources.memory_bytes, resources.gpus)
    total = Amounts.of(queue.maximum_allowed_resources)
    need = "1 replica needs" if replicas == 1 else f"{replicas} replicas need"
    faults = [
        (dimension, f"A replica needs {needed}, but queue {queue} allows one at most {allowed}")
        for dimension, needed, allowed in excesses(each, Amounts.of(queue.maximum_resources))
    ]
    faults += [
        (dimension, f"{need} {needed}, but queue {queue} has {allowed} in all")
        for dimension, needed, allowed in excesses(each, total, replicas)
    ]
    if each.cpu_millis is None and total.cpu_millis is not None:
        faults.append((CPU, f"Queue {queue} shares out {CPU.describe(total.cpu_millis)}, so a job must name its cpu"))

    problems = [Problem(("resources_requested", dimension.key), message) for dimension, message in faults]
    if 0 < (cap := queue.maximum_allowed_worker_instances) < replicas:
        message = f"{replicas} replicas must start together, but queue {queue} runs at most {cap} at once"
        problems.append(Problem(("replica_count",), message))
    if problems:
        raise InvalidError(problems)


def _first(*values: int | None) -> int | None:
    return next((value for value in values if value is not None), None)
