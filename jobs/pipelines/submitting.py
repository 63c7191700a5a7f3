"""From a request to the jobs of a pipeline, all or none."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from jobs import access, state
from jobs.db import sql
from jobs.models import Condition, Job, Pipeline, Step
from jobs.pipelines.request import PipelineRequest, in_stages
from jobs.submission.batches import lock_named_jobs
from jobs.submission.lookups import Lookups
from jobs.submission.submitting import resolve
from jobs.util import limits
from jobs.util.errors import ConflictError, ForbiddenError, InvalidError, under

Resolved = tuple[Job, list[Step]]


def submit(caller: access.Submitter, request: PipelineRequest) -> Pipeline:
    """A step's id is above those of the steps that it needs. Raises what the submission of a job does."""
    with transaction.atomic():
        lock_named_jobs(caller, request.steps)
        pipeline = open_pipeline(caller, request.name)
        resolved = _resolve(caller, request, pipeline)
        jobs = {job.name: job for job, _ in resolved}
        for stage in in_stages(request.steps):
            for step in (request.steps[index] for index in stage):
                _run_after(jobs[step.name], [jobs[name].pk for name in dict.fromkeys(step.needs)])
            state.open_jobs([resolved[index] for index in stage])
        access.pass_scope_on(caller, jobs.values())
    return pipeline


def check(caller: access.Submitter, request: PipelineRequest) -> list[Resolved]:
    """Refuse as `submit` would, and store nothing. Returns the unsaved jobs, in the order of the request."""
    with transaction.atomic():
        resolved = _resolve(caller, request, Pipeline(name=request.name))
        state.check_pending_limit(access.user_behind(caller), len(resolved))
        transaction.set_rollback(True)  # resolving may have made the built-in application
    return resolved


def open_pipeline(caller: access.Submitter, name: str) -> Pipeline:
    """The caller holds the transaction, and gives it its jobs."""
    [(pk,)] = sql.run("SELECT nextval('jobs_job_id_seq')")
    return Pipeline.objects.create(pk=pk, name=name, owner=access.user_behind(caller))


@contextmanager
def refusals_of_step(name: str) -> Iterator[None]:
    try:
        yield
    except (ConflictError, ForbiddenError) as error:
        raise type(error)(f"Step {name}: {error}") from None


def _resolve(caller: access.Submitter, request: PipelineRequest, pipeline: Pipeline) -> list[Resolved]:
    lookups = Lookups(caller, is_dry_run=pipeline.pk is None)
    with_outputs = {step.name for step in request.steps if step.outputs}
    resolved, problems = [], []
    for index, step in enumerate(request.steps):
        try:
            with refusals_of_step(step.name):
                needs_outputs = not with_outputs.isdisjoint(step.needs)
                resolved.append(resolve(caller, step, lookups, pipeline=pipeline, needs_outputs=needs_outputs))
        except InvalidError as error:
            problems += under(("steps", index), error.problems)
            if len(problems) >= limits.MAX_PROBLEMS:
                break
    if problems:
        raise InvalidError(problems)
    return resolved


def _run_after(job: Job, job_ids: list[int]) -> None:
    job.after = [*job.after, *job_ids]
    job.depends_on = [*job.depends_on, *({"job_id": pk, "condition": Condition.SUCCEEDED.value} for pk in job_ids)]
