"""Runs a pipeline again: as a new one, or by going on from its failed steps."""

from dataclasses import replace

from django.db import transaction

from jobs import access, reruns
from jobs.changes import RerunChanges
from jobs.db.locks import share
from jobs.models import Job, JobStatus, Pipeline, Reason
from jobs.pipelines.chains import rerun_stopped_jobs
from jobs.pipelines.step_changes import changes_by_step
from jobs.pipelines.step_reruns import rerun_step
from jobs.pipelines.steps import progress_of
from jobs.pipelines.stopping import lock
from jobs.pipelines.submitting import open_pipeline, refusals_of_step
from jobs.util.errors import ConflictError, InvalidError


def rerun_job(
    caller: access.Submitter,
    job: Job,
    *,
    failed_only: bool = False,
    hold: bool = False,
    changes: RerunChanges | None = None,
) -> Job:
    """As `reruns.rerun`, but `failed_only` goes on with the whole of a step's pipeline, and with chained jobs.

    The changes are then for that job alone, and its new job is returned. A step that has not failed stands for the
    pipeline, and the first new job is returned.
    """
    if not failed_only:
        return reruns.rerun(caller, job, hold=hold, changes=changes)
    if job.pipeline:
        access.check_control(caller, job, "rerun")
        _, jobs = _go_on(caller, job.pipeline, hold, changes, job.name)
        return jobs.get(job.name) or next(iter(jobs.values()))
    with transaction.atomic():
        again = reruns.rerun(caller, job, failed_only=True, hold=hold, changes=changes)
        rerun_stopped_jobs(caller, {job.pk: again.pk})
    return again


def rerun(
    caller: access.Submitter,
    pipeline: Pipeline,
    *,
    failed_only: bool = False,
    hold: bool = False,
    changes: RerunChanges | None = None,
) -> Pipeline:
    """Returns the pipeline that has the new jobs. The changes are for every step, or those that failed."""
    if failed_only:
        return _go_on(caller, pipeline, hold, changes)[0]
    access.check_control_pipeline(caller, pipeline, "rerun")
    with transaction.atomic():
        steps = _locked_steps(pipeline)
        if any(step.is_live for step in steps):
            raise ConflictError(f"Pipeline {pipeline.pk} has not ended. Wait for it, or cancel it first.")
        again = open_pipeline(caller, pipeline.name)
        _rerun_steps(caller, again, steps, hold, changes_by_step(pipeline, steps, steps, changes))
    return again


def _go_on(
    caller: access.Submitter, pipeline: Pipeline, hold: bool, changes: RerunChanges | None, named: str = ""
) -> tuple[Pipeline, dict[str, Job]]:
    """Steps that are live go on as they are. None of those needs a failed step, or it would have been stopped.

    A rerun belongs to whoever asked for it, so anyone but the owner goes on in a new pipeline.
    """
    access.check_control_pipeline(caller, pipeline, "rerun")
    with transaction.atomic():
        if not (failed := [step for step in _locked_steps(pipeline) if step.status == JobStatus.FAILED]):
            raise ConflictError(f"No step of pipeline {pipeline.pk} has failed.")
        changed = [step for step in failed if step.name == named]
        changed = changed or [step for step in failed if step.reason_code != Reason.DEPENDENCY] or failed
        is_own = access.user_behind(caller).pk == pipeline.owner_id
        into = pipeline if is_own else open_pipeline(caller, pipeline.name)
        jobs = _rerun_steps(caller, into, failed, hold, changes_by_step(pipeline, failed, changed, changes))
        rerun_stopped_jobs(caller, {step.pk: jobs[step.name].pk for step in failed})
    return into, jobs


def _locked_steps(pipeline: Pipeline) -> list[Job]:
    """They stay as they are until the transaction ends. Jobs are locked before workspaces, as a cleaning does."""
    lock(pipeline)
    share(Job.objects.filter(pipeline=pipeline).only("pk").order_by("pk"), "SHARE")
    if not (job_ids := [step.job.pk for step in progress_of([pipeline])[pipeline.pk].steps]):
        raise ConflictError(f"Pipeline {pipeline.pk} has been deleted.")
    jobs = Job.objects.in_bulk(job_ids)
    return [jobs[pk] for pk in job_ids]


def _rerun_steps(
    caller: access.Submitter, into: Pipeline, steps: list[Job], hold: bool, changes: dict[str, RerunChanges]
) -> dict[str, Job]:
    """By name, the new jobs."""
    jobs, new_ids = {}, dict[int, int]()
    for original in steps:
        try:
            with refusals_of_step(name := original.name):
                jobs[name] = rerun_step(caller, original, into, new_ids, hold=hold, changes=changes.get(name))
        except InvalidError as error:
            raise InvalidError(
                [replace(each, message=f"Step {name}: {each.message}") for each in error.problems]
            ) from None
        new_ids[original.pk] = jobs[name].pk
    return jobs
