"""A job's first state."""

import secrets
from collections.abc import Callable, Sequence

from django.db import DEFAULT_DB_ALIAS

from jobs import installation, wakeups
from jobs.db import sql
from jobs.models import Dependency, Event, Job, ParamRow, Reason, Step, Workspace, WorkspaceInput
from jobs.outputs.needed import with_private_outputs
from jobs.state import pending_limit
from jobs.state.dependencies import weigh_dependencies
from jobs.state.reconcile import settle
from jobs.state.transitions import count_ready, stop_jobs
from jobs.state.unit_of_work import EVENT_COLUMNS, open_unit

JOB_COLUMNS = sql.columns_of(Job)
STEP_COLUMNS = sql.columns_of(Step, but=["id"])
PARAM_COLUMNS = sql.columns_of(ParamRow, but=["id"])
STORE_PARAMS = sql.inserting(ParamRow, PARAM_COLUMNS, "rows")
STORE = f"""
    WITH jobs AS ({sql.inserting(Job, JOB_COLUMNS, "jobs")}), steps AS ({sql.inserting(Step, STEP_COLUMNS, "steps")})
    {sql.inserting(Event, EVENT_COLUMNS, "events")}
"""


def open_job(job: Job, steps: Sequence[Step]) -> None:
    open_jobs([(job, steps)])


def open_jobs(submissions: Sequence[tuple[Job, Sequence[Step]]], store_parts: Callable[[], None] | None = None) -> None:
    """Store one owner's new jobs with their steps, or raise `ConflictError`. The caller holds the transaction.

    `store_parts` adds what else belongs to them, before a dependency that cannot be met may end one.
    """
    jobs = [job for job, _ in submissions]
    job_ids, pending_at_most = pending_limit.reserve_job_ids(jobs[0].owner, len(jobs))
    for (job, steps), job_id in zip(submissions, job_ids, strict=True):
        job.pk = job_id
        # A restored backup hands out old ids again. The random part keeps their old containers from being adopted.
        job.internal_id = f"resman-{installation.key()}-{job_id}-{secrets.token_hex(2)}"
        job.waiting_replicas = len(job.only_replicas) if job.only_replicas else job.replica_count
        job.status_updated_at = job.created_at
        job.event_count = 1
        for step in steps:
            step.job_id = job_id
    _open_workspaces(jobs)
    dependencies, hopeless = weigh_dependencies(jobs)
    pending_limit.check_capacity(jobs[0].owner, len(jobs), pending_at_most)  # its lock comes after those of other jobs
    for job in jobs:
        job.ready_replicas = count_ready(job)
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
    _store_params(jobs)
    Dependency.objects.bulk_create(dependencies)
    if store_parts:
        store_parts()
    if hopeless:
        with open_unit() as unit:
            for job in unit.lock(hopeless):
                stop_jobs(unit, [job], Reason.DEPENDENCY, hopeless[job.pk])
            settle(unit)
    wakeups.admit()


def _store_params(jobs: Sequence[Job]) -> None:
    rows = [
        ParamRow(job_id=job.pk, number=number, texts=texts)
        for job in jobs
        for number, texts in enumerate(job.unsaved_params)
    ]
    if rows:
        sql.run(STORE_PARAMS, rows=sql.json_rows(rows, PARAM_COLUMNS))


def _open_workspaces(jobs: Sequence[Job]) -> None:
    new = [(job, job.workspace) for job in jobs if job.workspace_id is None and job.workspace]
    hidden = with_private_outputs({pk for job, workspace in new if workspace.awaits_outputs for pk in job.after})
    for job, workspace in new:
        workspace.made_by = job.pk
        workspace.owner_id, workspace.queue_id = job.owner_id, job.queue_id
        gets_private = workspace.awaits_outputs and not hidden.isdisjoint(job.after)
        workspace.private = job.private or job.private_workspace or gets_private
    Workspace.objects.bulk_create([workspace for _, workspace in new])
    for job, workspace in new:
        job.workspace = workspace
        for each in workspace.unsaved_inputs:
            each.workspace = workspace
    WorkspaceInput.objects.bulk_create(each for _, workspace in new for each in workspace.unsaved_inputs)
