"""From a request to a stored job."""

from dataclasses import asdict
from functools import partial
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from jobs import access, state
from jobs.catalogue.amounts import Amounts
from jobs.catalogue.attributes.mistakes import check_job
from jobs.catalogue.rules import refusals_at
from jobs.models import Job, Pipeline, Step
from jobs.scheduling.defaults import with_defaults
from jobs.submission.controllers import is_controller
from jobs.submission.derived_columns import check_takes_jobs, resolve_options
from jobs.submission.earlier_jobs import check_earlier_jobs, gives_outputs
from jobs.submission.inputs import resolve_inputs
from jobs.submission.job_options import COLUMNS, JobRequest
from jobs.submission.lookups import Lookups
from jobs.submission.resources import check_fit, resolve_resources
from jobs.submission.secrets import resolve_secrets
from jobs.submission.workload import resolve_workload
from jobs.sweeps.params import axes_of, rows_of
from jobs.workspaces.choosing import give_workspace
from plugins.values import Workload

_COPIED = [name for name, column in COLUMNS.items() if not column.is_relation]


def submit(caller: access.Submitter, request: JobRequest) -> Job:
    """Store the job, to wait for admission. Raises `InvalidError`, `ForbiddenError` or `ConflictError`."""
    with transaction.atomic():
        job, steps = resolve(caller, request)
        state.open_job(job, steps)
        access.pass_scope_on(caller, [job])
    return job


def check(caller: access.Submitter, request: JobRequest) -> tuple[Job, list[Step]]:
    """Refuse as `submit` would, and store nothing. Returns the job and its steps unsaved."""
    with transaction.atomic():
        job, steps = resolve(caller, request, Lookups(caller, is_dry_run=True))
        state.check_pending_limit(job.owner, 1)
        transaction.set_rollback(True)  # resolving may have made the built-in application
    return job, steps


def resolve(
    caller: access.Submitter,
    request: JobRequest,
    lookups: Lookups | None = None,
    *,
    repeats: Job | None = None,
    continues: Job | None = None,
    pipeline: Pipeline | None = None,
    needs_outputs: bool = False,
) -> tuple[Job, list[Step]]:
    """Apply every rule, and return the job and its steps unsaved. To store them, do so in the same transaction.

    A rerun `repeats` its original. One of only the failed replicas also `continues` in its workspace.
    A step of a `pipeline` that `needs_outputs` gets those of other steps, whose ids are not known yet.
    """
    owner, lookups = access.user_behind(caller), lookups or Lookups(caller)
    sources = lookups.sources(request)
    check_job(request.attributes, sources.plugin, JobRequest.model_fields)
    queue = sources.queue
    requested, configured = Amounts.of(request.resources_requested), Amounts.of(sources.config.default_resources)
    named, may_borrow = resolve_resources(requested, configured, queue), request.preemptible and not request.spare
    hosts = partial(lookups.hosts, request)
    [resources] = with_defaults([named], queue, hosts, replicas=request.together, may_borrow=may_borrow)
    workload = resolve_workload(request, sources, resources)
    check_fit(resources, request.together, queue, may_borrow=may_borrow)
    check_earlier_jobs(lookups, request)
    options = resolve_options(lookups, request, queue, resources)
    with refusals_at():
        workload = sources.plugin.prepare(workload, queue.attributes)

    job = new_job(owner, request, lookups, workload, options)
    if request.params:
        job.param_axes, job.unsaved_params = axes_of(request.params), rows_of(request.params)
    inputs = [] if continues else resolve_inputs(lookups, request, repeats)
    may_get_outputs = request.workspace is not False and not continues
    gets_outputs = may_get_outputs and (gives_outputs(caller, request) or needs_outputs)
    wanted, job.pipeline = bool(request.outputs) or request.workspace, pipeline
    workload = give_workspace(job, wanted, sources.plugin, workload, continues, inputs, gets_outputs=gets_outputs)
    secrets = [asdict(each) for each in resolve_secrets(lookups, request, sources, workload.image)]
    step = Step(job=job, name=sources.application.name, specification=Step.freeze(workload), secret_references=secrets)
    return job, [step]


def new_job(owner: User, request: JobRequest, lookups: Lookups, workload: Workload, options: dict[str, Any]) -> Job:
    """Unsaved. Raises `ConflictError` if its queue takes no jobs."""
    sources, resources = lookups.sources(request), workload.resources
    queue = sources.queue
    asked = {name: getattr(request, name) for name in _COPIED} | {"stop_grace_seconds": workload.stop_grace_seconds}
    job = Job(
        owner=owner,
        token_id=access.scope_of(owner).token_id,
        queue=queue,
        application=sources.application,
        parent_job=lookups.parent(request),
        plugin=queue.plugin,
        cpu_millis=resources.cpu_millis,
        memory_bytes=resources.memory_bytes,
        gpus=resources.gpus,
        private=lookups.is_private(queue),
        is_controller=is_controller(sources),
        waiting_replicas=request.replica_count,
        **(asked | options),
    )
    check_takes_jobs(queue, job.parent_job)
    if job.parent_job and request.workspace is not False and not request.has_own_workspace:
        lookups.check_workspace(job.parent_job)
    return job
