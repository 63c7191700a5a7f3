"""A job's first state."""

import secrets
from collections.abc import Sequence

from jobs import hints, installation
from jobs.database import reserve_ids
from jobs.models import Event, Job, Step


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
            step.job = job
    jobs = Job.objects.bulk_create(job for job, _ in submissions)
    Step.objects.bulk_create(step for _, steps in submissions for step in steps)
    Event.objects.bulk_create(
        Event(job=job, number=1, kind="submitted", message=f"Submitted by {job.owner}.", created_at=job.created_at)
        for job in jobs
    )
    hints.admit()
