"""What one job uses, what everyone has used, and what an application should ask for."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from django.http import HttpResponse
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import access
from jobs.models import Application
from jobs.usage import report, samples
from jobs.usage.suggestion import suggest
from jobs.util.errors import Problem
from plugins.attributes import GIB
from resman.api.errors import InvalidRequestError
from resman.api.openapi import operation
from resman.api.parsing import parse_id
from resman.api.resources.jobs import find_attempts, find_job
from resman.api.resources.schemas import own_fields
from resman.api.resources.usage_schemas import (
    AttemptUsage,
    JobUsage,
    JobUsageQuery,
    ReportQuery,
    SampleRead,
    SuggestionRead,
    UsageReport,
)
from resman.api.views import ApiViewSet, find
from resman.csv_text import csv_lines

CSV_HEADERS = {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": 'attachment; filename="usage.csv"'}


class Usage(ApiViewSet):
    @operation("jobs-get_job_usage", "Read what a replica uses", query=JobUsageQuery, reply=JobUsage, refusals=(404,))
    def of_job(self, request: Request, job_id: str) -> Response:
        job, query = find_job(self.user, job_id), self.query(JobUsageQuery)
        attempts = find_attempts(job, query.replica, query.op)
        attempt = (attempts.filter(number=query.attempt) if query.attempt else attempts).last()
        if attempt is None and query.attempt not in {None, 1}:
            raise NotFound(f"Replica {query.replica} of job {job.pk} has no attempt {query.attempt}.")
        series = samples.series(attempt, query.points) if attempt and attempt.sampled_at else []
        return Response(
            JobUsage(
                replica=query.replica,
                attempt=attempt.number if attempt else None,
                usage=AttemptUsage.of(attempt),
                samples=[SampleRead.of(sample) for sample in series],
                reason=None if series else samples.why_none(attempt),
            )
        )

    @operation("usage-get_usage", "Report asked against used", query=ReportQuery, reply=UsageReport)
    def report(self, request: Request) -> HttpResponse:
        """It counts live attempts too, up to this moment. With `format=csv` the same rows come as `text/csv`."""
        query, accounts = self.query(ReportQuery), access.visible_usage(self.user)
        if query.start and query.end and query.end < query.start:
            raise InvalidRequestError("query", [Problem(("end",), "The end is before the start.")])
        accounts = accounts.filter(day__range=(query.start or date.min, query.end or date.max))
        rows = report.add_up(accounts, query.groupings)
        if len(rows) > report.MAX_ROWS:
            complaint = f"The report has over {report.MAX_ROWS:,} rows. Group by less, or choose fewer days."
            raise InvalidRequestError("query", [Problem(("group_by",), complaint)])
        if query.format == "csv":
            return _as_csv([*report.group_columns(query.groupings), *report.FIGURES], rows)
        return Response(rows)

    @operation("applications-get_suggestion", "Suggest a request", reply=SuggestionRead, refusals=(404,))
    def suggestion(self, request: Request, app_id: str) -> Response:
        """From what the application's recent attempts used."""
        application = find(Application.objects.current(), f"application {app_id}", pk=parse_id("app_id", app_id))
        found = suggest(access.visible_jobs(self.user).filter(application=application, is_flow=False))
        amounts = {"cpu": (found.cpu_millis or 0) / 1000, "memory_gb": (found.memory_bytes or 0) / GIB}
        resources = {name: amount for name, amount in amounts.items() if amount} or None
        return Response(SuggestionRead(**own_fields(SuggestionRead, found, resources=resources)))


def _as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> HttpResponse:
    return HttpResponse(csv_lines(columns, ([row[name] for name in columns] for row in rows)), headers=CSV_HEADERS)
