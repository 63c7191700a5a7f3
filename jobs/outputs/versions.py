"""Several attempts may each store the same path. The last to do so counts, unless a reader chooses another."""

from dataclasses import dataclass

from django.db.models import Exists, OuterRef, QuerySet

from jobs.models import Output


@dataclass(frozen=True, slots=True)
class Choice:
    replica: int | None = None
    attempt: int | None = None  # its number within its replica
    earlier_jobs: tuple[int, ...] = ()  # that it continues, whose outputs count where it has none of its own

    def every(self, job_id: int) -> QuerySet[Output]:
        rows = Output.objects.filter(job__in=[job_id, *self.earlier_jobs])
        if self.replica is not None:
            rows = rows.filter(attempt__replica=self.replica)
        if self.attempt is not None:
            rows = rows.filter(attempt__number=self.attempt)
        return rows

    def current(self, job_id: int) -> QuerySet[Output]:
        """One row for each path, in the order of paths. An output that failed does not give way to an earlier one."""
        rows = self.every(job_id)
        return rows.filter(~Exists(rows.filter(path=OuterRef("path"), pk__gt=OuterRef("pk")))).order_by("path")
