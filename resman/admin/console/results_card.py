"""The table of params and results on a job's page."""

from dataclasses import replace
from typing import Any

from django.core.paginator import Paginator
from django.http import QueryDict

from jobs import access
from jobs.models import Job, Result
from jobs.sweeps.results import Results
from jobs.util.errors import ForbiddenError, InvalidError
from resman.result_table import ResultTable, for_display

ROWS_PER_PAGE = 20
COLUMNS_SHOWN = 30


def results_card(user: access.Caller, job: Job, query: QueryDict) -> dict[str, Any] | None:
    """None for a job that has neither."""
    if job.is_flow or not (job.param_axes or job.only_replicas or Result.objects.filter(attempt__job=job).exists()):
        return None
    sort, problem = query.get("sort", ""), ""
    try:
        results = Results(user, job, sort)
    except (ForbiddenError, InvalidError) as error:
        results, problem = Results(user, job), str(error)
    page = Paginator(results.replicas, ROWS_PER_PAGE).get_page(query.get("results_page"))
    rows = results.rows(list(page))
    table = ResultTable([replace(row, problem=None) for row in rows])  # a problem goes under its row
    return {
        "problem": problem,
        "page": page,
        "columns": [
            {"name": name, "sort": f"-{name}" if sort == name else name, "order": _order(name, sort)}
            for name in table.header[:COLUMNS_SHOWN]
        ],
        "more_columns": max(0, len(table.header) - COLUMNS_SHOWN),
        "rows": [
            {
                "replica": row.replica,
                "job_id": replica.job_id,
                "problem": row.problem,
                "cells": list(map(for_display, cells[1:COLUMNS_SHOWN])),
            }
            for replica, row, cells in zip(page, rows, table, strict=True)
        ],
    }


def _order(name: str, sort: str) -> str:
    return {name: "ascending", f"-{name}": "descending"}.get(sort, "")
