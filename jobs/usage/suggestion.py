"""A right-sized request for an application, from what its recent attempts used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from jobs.models import Attempt, AttemptState, Job, Reason

RECENT_JOBS = 200
RECENT_ATTEMPTS = 1000
LEAST_ATTEMPTS = 3
PERCENTILE = 95
CPU_HEADROOM_PERCENT = 115
MEMORY_HEADROOM_PERCENT = 125
AFTER_KILL_PERCENT = 150
CPU_STEP_MILLIS = 50
MEMORY_STEP_BYTES = 64 * 1024**2


@dataclass(frozen=True, slots=True)
class Suggestion:
    cpu_millis: int | None
    memory_bytes: int | None
    attempts: int
    out_of_memory_attempts: int
    reason: str


def suggest(jobs: QuerySet[Job]) -> Suggestion:
    """Other failures are left out: what crashed early says little about what the work needs."""
    recent = list(jobs.exclude(started_at=None).order_by("-pk").values_list("pk", flat=True)[:RECENT_JOBS])
    measured = Q(state=AttemptState.SUCCEEDED, sampled_at__isnull=False)
    killed = Q(reason_code=Reason.OUT_OF_MEMORY, memory_bytes__isnull=False)
    attempts = Attempt.objects.filter(measured | killed, job__in=recent).order_by("-pk")
    rows = attempts.values_list("reason_code", "memory_bytes", "peak_cpu_millis", "peak_memory_bytes")[:RECENT_ATTEMPTS]
    peaks = [(cpu or 0, memory or 0) for reason, _, cpu, memory in rows if not reason]
    too_small = [limit or 0 for reason, limit, _, _ in rows if reason]

    cpu_millis = memory_bytes = None
    if len(peaks) >= LEAST_ATTEMPTS:
        cpu_peaks, memory_peaks = zip(*peaks, strict=True)
        cpu_millis = _with_headroom(_percentile(cpu_peaks), CPU_HEADROOM_PERCENT, CPU_STEP_MILLIS)
        memory_bytes = _with_headroom(_percentile(memory_peaks), MEMORY_HEADROOM_PERCENT, MEMORY_STEP_BYTES)
        reason = f"The {PERCENTILE}th percentile of the peaks of {len(peaks)} attempts, with headroom."
    else:
        reason = f"It takes {LEAST_ATTEMPTS} measured attempts that succeeded, and the application has {len(peaks)}."
    if too_small:
        # Samples miss the spike that kills, so the limit that it hit is the better evidence.
        after_kill = _with_headroom(max(too_small), AFTER_KILL_PERCENT, MEMORY_STEP_BYTES)
        if after_kill > (memory_bytes or 0):
            memory_bytes = after_kill
            reason += " The memory is raised above the highest limit at which an attempt ran out of it."
    return Suggestion(cpu_millis, memory_bytes, len(peaks), len(too_small), reason)


def _percentile(values: Sequence[int]) -> int:
    return sorted(values)[math.ceil(len(values) * PERCENTILE / 100) - 1]


def _with_headroom(amount: int, percent: int, step: int) -> int:
    return max(1, math.ceil(amount * percent / (100 * step))) * step
