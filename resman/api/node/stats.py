"""Usage samples, in the format's units."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from django.db.models import F, Min, QuerySet
from django.db.models.functions import Coalesce, Extract, Floor
from pydantic import BaseModel, BeforeValidator, Field

from jobs.flows.progress import shown_replica
from jobs.flows.report import milliseconds
from jobs.models import Job, Sample
from resman.api.parsing import DIGITS

MAX_SAMPLES = 20_000  # more than a day of one op, at the shortest interval
MIB, GIB = 1024**2, 1024**3
EPOCH = datetime.fromtimestamp(0, UTC)

Milliseconds = Annotated[int, Field(ge=0, lt=10**14), DIGITS]


class IntervalQuery(BaseModel):
    interval: Annotated[Literal[5, 10, 30, 60, 300, 1800], BeforeValidator(int), DIGITS] = 5


class StatsQuery(IntervalQuery):
    start: Milliseconds | None = None
    end: Milliseconds | None = None


def history(job: Job, query: StatsQuery) -> list[dict[str, Any]]:
    """Each container's first sample in each interval, oldest first. Of too many, the newest are kept."""
    samples = _samples(job)
    if query.start is not None:
        samples = samples.filter(measured_at__gte=EPOCH + timedelta(milliseconds=query.start))
    if query.end is not None:
        samples = samples.filter(measured_at__lt=EPOCH + timedelta(milliseconds=query.end + 1))
    slots = samples.annotate(slot=Floor(Extract("measured_at", "epoch") / query.interval)).values("attempt", "slot")
    thinned = Sample.objects.filter(pk__in=slots.annotate(first=Min("id")).values("first"))
    return [_task_stat(row) for row in _rows(thinned).order_by("-measured_at", "-id")[:MAX_SAMPLES]][::-1]


def newest(job: Job, after_id: int) -> tuple[list[dict[str, Any]], int]:
    """Each op's newest sample, if it was stored after the one with this id, and the id to go on from."""
    later = _samples(job).filter(pk__gt=after_id).order_by("attempt__step", "-id").distinct("attempt__step")
    rows = list(_rows(later))
    return [_task_stat(row) for row in rows], max((row["id"] for row in rows), default=after_id)


def _samples(job: Job) -> QuerySet[Sample]:
    return Sample.objects.filter(attempt__job=job.pk, attempt__replica=shown_replica(job))


def _rows(samples: QuerySet[Sample]) -> QuerySet[Sample, Any]:
    limit = Coalesce("attempt__memory_bytes", "attempt__host__memory_bytes")
    return samples.annotate(op=F("attempt__step__name"), limit_bytes=limit).values()


def _task_stat(row: dict[str, Any]) -> dict[str, Any]:
    def scaled(column: str, unit: float = MIB) -> float:
        return round((row[column] or 0) / unit, 2)

    return {
        "opId": row["op"],
        "timestamp": milliseconds(row["measured_at"]),
        "cpu": {"cpu_percent": scaled("cpu_millis", 10)},
        "memory": {
            "memory_usage": scaled("memory_bytes"),
            "memory_limit": scaled("limit_bytes", GIB),
            "memory_percent": scaled("memory_bytes", row["limit_bytes"] / 100) if row["limit_bytes"] else 0,
        },
        "disk": {"read": scaled("disk_read_bytes"), "write": scaled("disk_written_bytes")},
        "network": {"received": scaled("network_received_bytes"), "sent": scaled("network_sent_bytes")},
    }
