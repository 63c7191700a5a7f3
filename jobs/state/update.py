"""Stores a change to what a live job asks for."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Model

from jobs.state.reconcile import settle
from jobs.state.unit_of_work import LIVE, open_unit

Parts = dict[Model, list[str]]  # rows that belong to a job, each with its fields that have changed


def update_job(job_id: int, columns: Mapping[str, Any], parts: Parts, message: str) -> None:
    """The caller holds the admission lock, and has checked the change under the job's lock."""
    with open_unit() as unit:
        [job] = unit.lock([job_id])
        for name, value in columns.items():
            setattr(job, name, value)
        job.save(update_fields=list(columns))
        for row, fields in parts.items():
            row.save(update_fields=fields)
        unit.record(job, "updated", message)
        unit.engines_with_work.update(attempt.engine_id for attempt in unit.attempts_of([job], LIVE))
        unit.wants_admission = True
        settle(unit)
