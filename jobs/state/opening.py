"""A job's first state."""

import secrets
from collections.abc import Sequence

from django.db import DEFAULT_DB_ALIAS

from jobs import hints, installation, sql
from jobs.database import reserve_ids
from jobs.models import Event, Job, Step
from jobs.state.ledger import EVENT_COLUMNS

JOB_COLUMNS = sql.columns_of(Job)
STEP_COLUMNS = sql.columns_of(Step, but=["id"])
STORE = f"""
    WITH jobs AS ({sql.inserting(Job, JOB_COLUMNS, "jobs")}), steps AS ({sql.inserting(Step, STEP_COLUMNS, "steps")})
    {sql.inserting(Event, EVENT_COLUMNS, "events")}
"""


def open_job(job: Job, steps: Sequence[Step]) -> None:
    open_jobs([(job, steps)])


def open_jobs(submissions: Sequence[tuple[Job, Sequence[Step]]]) -> None:
    """Store new jobs with their steps. The caller holds the transaction."""
    for (job, steps), job_id in zip(submissions, reserve_ids(Job, len(submissions)), strict=True):
        job.pk = job_id
        # A restored backup hands out old ids again. The random part keeps their old containers from being adopted.
        job.internal_id = f"resman-{installation.key()}-{job_id}-{secrets.token_hex(2)}"
        job.waiting_replicas = job.replica_count
        job.status_updated_at = job.created_at
        job.event_count = 1
        for step in steps:
            step.job_id = job_id
    jobs = [job for job, _ in submissions]
    events = [
        Event(
            job_id=job.pk, number=1, kind="submitted", message=f"Submitted by {job.owner}.", created_at=job.created_at
        )
        for job in jobs
    ]
    sql.run(
        STORE,
        jobs=sql.json_rows(jobs, JOB_COLUMNS),
        steps=sql.json_rows([step for _, steps in submissions for step in steps], STEP_COLUMNS),
        events=sql.json_rows(events, EVENT_COLUMNS),
    )
    for job in jobs:
        job._state.adding, job._state.db = False, DEFAULT_DB_ALIAS
    hints.admit()
