"""Runs a pipeline again: as a new one, or by going on from its failed steps."""

from dataclasses import replace

from django.db import transaction

from jobs import access, reruns
from jobs.changes import Changes
from jobs.db.locks import share
from jobs.models import Job, JobStatus, Pipeline, Reason
from jobs.pipelines.step_reruns import rerun_step
from jobs.pipelines.steps import StepProgress, progress_of
from jobs.pipelines.stopping import lock
from jobs.pipelines.submitting import open_pipeline, refusals_of_step
from jobs.util.errors import ConflictError, InvalidError


def rerun_job(
    caller: access.Submitter,
    job: Job,
    *,
    failed_only: bool = False,
    hold: bool = False,
    changes: Changes | None = None,
) -> Job:
    """As `reruns.rerun`, but `failed_only` goes on with the whole of a step's pipeline.

    The changes are then for that step alone, and its new job is returned. A step that has not failed stands for the
    pipeline, and the first new job is returned.
    """
    if not (failed_only and job.pipeline_id):
        return reruns.rerun(caller, job, failed_only=failed_only, hold=hold, changes=changes)
    access.check_control(caller, job, "rerun")
    jobs = _go_on(caller, Pipeline.objects.get(pk=job.pipeline_id), hold, changes, job.name)
    return jobs.get(job.name) or next(iter(jobs.values()))


def rerun(
    caller: access.Submitter,
    pipeline: Pipeline,
    *,
    failed_only: bool = False,
    hold: bool = False,
    changes: Changes | None = None,
) -> Pipeline:
    """Returns a new pipeline, or with `failed_only` the same. The changes are for every step, or those that failed."""
    access.check_control_pipeline(caller, pipeline, "rerun")
    if failed_only:
        _go_on(caller, pipeline, hold, changes)
        return pipeline
    with transaction.atomic():
        steps = _held_steps(pipeline)
        if any(step.job.is_live for step in steps):
            raise ConflictError(f"Pipeline {pipeline.pk} has not ended. Wait for it, or cancel it first.")
        again = open_pipeline(caller, pipeline.name)
        _rerun_steps(caller, again, steps, hold, {step.job.name: changes for step in steps})
    return again


def _go_on(
    caller: access.Submitter, pipeline: Pipeline, hold: bool, changes: Changes | None, named: str = ""
) -> dict[str, Job]:
    """Steps that are live go on as they are. None of those needs a failed step, or it would have been stopped."""
    access.check_continue_pipeline(caller, pipeline)
    with transaction.atomic():
        if not (failed := [step for step in _held_steps(pipeline) if step.job.status == JobStatus.FAILED]):
            raise ConflictError(f"No step of pipeline {pipeline.pk} has failed.")
        changed = [step for step in failed if step.job.name == named]
        changed = changed or [step for step in failed if step.job.reason_code != Reason.DEPENDENCY] or failed
        return _rerun_steps(caller, pipeline, failed, hold, {step.job.name: changes for step in changed})


def _held_steps(pipeline: Pipeline) -> list[StepProgress]:
    """They stay as they are until the transaction ends. Jobs are locked before workspaces, as a cleaning does."""
    lock(pipeline)
    share(Job.objects.filter(pipeline=pipeline).only("pk").order_by("pk"), "SHARE")
    if not (steps := progress_of([pipeline])[pipeline.pk].steps):
        raise ConflictError(f"Pipeline {pipeline.pk} has been deleted.")
    return steps


def _rerun_steps(
    caller: access.Submitter, into: Pipeline, steps: list[StepProgress], hold: bool, changes: dict[str, Changes | None]
) -> dict[str, Job]:
    """By name, the new jobs."""
    originals = Job.objects.in_bulk([step.job.pk for step in steps])
    jobs, new_ids = {}, dict[int, int]()
    for original in (originals[step.job.pk] for step in steps):
        try:
            with refusals_of_step(name := original.name):
                jobs[name] = rerun_step(caller, original, into, new_ids, hold=hold, changes=changes.get(name))
        except InvalidError as error:
            raise InvalidError(
                [replace(each, message=f"Step {name}: {each.message}") for each in error.problems]
            ) from None
        new_ids[original.pk] = jobs[name].pk
    return jobs
