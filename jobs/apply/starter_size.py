"""The limits and defaults of a queue that may use all of some machines."""

import math
from collections.abc import Sequence

from jobs.hosts.discovery import Machine

GIB = 1024**3
USUAL_MEMORY_BYTES = 2 * GIB
DEFAULT_CPU_MILLIS = 1000


def limits_for(machines: Sequence[Machine]) -> dict[str, dict[str, float]]:
    """What is not known for certain gets no limit, so that the hosts alone decide."""
    sizes = [(each.cpu_millis, each.memory_bytes) for each in machines if each.cpu_millis and each.memory_bytes]
    if not sizes or len(sizes) < len(machines):
        return {"default_resources": {"cpu": _cores(DEFAULT_CPU_MILLIS), "memory_gb": _gib(USUAL_MEMORY_BYTES)}}
    total = {"cpu": _cores(sum(cpu for cpu, _ in sizes)), "memory_gb": _gib(sum(memory for _, memory in sizes))}
    if not any(each.warning for each in machines):
        total["nvidia_gpu"] = sum(len(each.gpus) for each in machines)
    default = {
        "cpu": _cores(min(DEFAULT_CPU_MILLIS, *(cpu for cpu, _ in sizes))),
        "memory_gb": _gib(min(_default_memory(cpu, memory) for cpu, memory in sizes)),
    }
    return {"maximum_allowed_resources": total, "default_resources": default}


def _default_memory(cpu_millis: int, memory_bytes: int) -> int:
    """One core's share, up to a quarter of the machine. A usual script gets enough, if half of the machine is."""
    share = min(memory_bytes * DEFAULT_CPU_MILLIS // cpu_millis, memory_bytes // 4)
    return max(share, min(USUAL_MEMORY_BYTES, memory_bytes // 2))


def _cores(millis: int) -> float:
    return millis / 1000 if millis % 1000 else millis // 1000


def _gib(size: int) -> float:
    """Rounded down, so that jobs that add up to it fit the machines."""
    tenths = max(1, math.floor(size * 10 / GIB))
    return tenths / 10 if tenths % 10 else tenths // 10
