"""The last day's jobs, read through indexes, so that older ones cost nothing."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Avg, Count, F, Max, Q, QuerySet
from django.db.models.functions import TruncHour

from jobs.models import Job, JobStatus, Reason
from jobs.models.job import CLEANING, LIVE, TO_CLEAN
from resman.admin.console.charts import Chart, Column, bar_chart, duration

HOURS = 24
TIME_UNITS = (1, 60, 3600, 86400)
CANCELLED = Q(reason_code=Reason.CANCELLED)
OUTCOMES = {
    "succeeded": ("good", Q(status=JobStatus.SUCCEEDED)),
    "failed": ("bad", Q(status=JobStatus.FAILED) & ~CANCELLED),
    "cancelled": ("idle", CANCELLED),
}


class Activity:
    def __init__(self, jobs: QuerySet[Job], queue_ids: Collection[int], now: datetime) -> None:
        self.since = now.replace(minute=0, second=0, microsecond=0) - timedelta(hours=HOURS - 1)
        self._hours = [self.since + timedelta(hours=hour) for hour in range(HOURS)]
        self._ticks = [f"{self.since + timedelta(hours=hour):%H:%M}" for hour in range(0, HOURS + 1, 6)]
        # Each arm is the condition of a partial index, and every ended job is in one of the three.
        ended = Q(finished_at__gte=self.since) & ((TO_CLEAN & Q(queue__in=queue_ids)) | CLEANING | Q(cleaned=True))
        self._ended = jobs.filter(ended)
        self._started = jobs.filter(ended | LIVE, started_at__gte=self.since)

    def throughput(self) -> Chart:
        counts = {name: Count("pk", filter=condition) for name, (_, condition) in OUTCOMES.items()}
        rows = {row["hour"]: row for row in self._ended.values(hour=TruncHour("finished_at")).annotate(**counts)}
        columns = []
        for hour in self._hours:
            row = rows.get(hour) or dict.fromkeys(OUTCOMES, 0)
            label = f"{hour:%H:%M}: " + ", ".join(f"{row[name]:,} {name}" for name in OUTCOMES)
            columns.append(Column(label, [(tone, row[name]) for name, (tone, _) in OUTCOMES.items()]))
        total = sum(row[name] for row in rows.values() for name in OUTCOMES)
        legend = [(tone, name) for name, (tone, _) in OUTCOMES.items()]
        return bar_chart("Jobs ended", f"{total:,} in {HOURS} hours", columns, self._ticks, legend, "{:,}".format)

    def waiting_time(self) -> Chart:
        wait = F("started_at") - F("created_at")
        rows = self._started.values_list(TruncHour("started_at")).annotate(mean=Avg(wait), most=Max(wait))
        waits = {hour: (mean.total_seconds(), most.total_seconds()) for hour, mean, most in rows}
        columns = []
        for hour in self._hours:
            mean, most = waits.get(hour, (0, 0))
            label = f"{hour:%H:%M}: mean {duration(mean)}, longest {duration(most)}"
            columns.append(Column(label, [("busy", mean), ("faint", most - mean)]))
        legend = [("busy", "mean"), ("faint", "longest")]
        return bar_chart("Waiting time", "from submission to start", columns, self._ticks, legend, duration, TIME_UNITS)

    def failures(self, visible: QuerySet[Job]) -> list[dict[str, Any]]:
        """By reason, each with its newest job. A cancellation is nobody's fault."""
        failed = self._ended.filter(OUTCOMES["failed"][1])
        rows = list(failed.values("reason_code").annotate(count=Count("pk"), newest=Max("pk")).order_by("-count"))
        jobs = visible.only("name", "failed_reason").in_bulk([row["newest"] for row in rows])
        since = f"{self.since:%Y-%m-%dT%H:%M:%SZ}"
        return [
            {
                **row,
                "job": jobs.get(row["newest"]),
                "filter": f"reason_code eq '{row['reason_code']}' and finished_at ge {since}",
            }
            for row in rows
        ]
