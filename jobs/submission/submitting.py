"""From a request to a stored job."""

from django.contrib.auth.models import User
from django.db import transaction

from jobs import access, state
from jobs.catalogue.amounts import Amounts
from jobs.catalogue.references import share
from jobs.catalogue.rules import refusals_at
from jobs.errors import ForbiddenError, InvalidError
from jobs.models import Job, Step
from jobs.submission.options import check_takes_jobs, resolve_options
from jobs.submission.request import JobRequest
from jobs.submission.resources import check_fit, resolve_resources
from jobs.submission.sources import hold_sources
from jobs.submission.workload import resolve_workload


def submit(owner: User, request: JobRequest) -> Job:
    """Store the job, to wait for admission. Raises `InvalidError`, `ForbiddenError` or `ConflictError`."""
    with transaction.atomic():
        job, steps = resolve(owner, request)
        state.open_job(job, steps)
    return job


def resolve(owner: User, request: JobRequest) -> tuple[Job, list[Step]]:
    """Apply every rule, and return the job and its steps unsaved. To store them, do so in the same transaction."""
    sources = hold_sources(request.queue_id, request.application_id)
    queue = sources.queue
    requested, configured = Amounts.of(request.resources_requested), Amounts.of(sources.config.default_resources)
    resources = resolve_resources(requested, configured, queue)
    workload = resolve_workload(request, sources, resources)
    check_fit(resources, request.together, queue)
    options = resolve_options(owner, request, queue, resources)
    with refusals_at():
        workload = sources.plugin.prepare(workload, queue.attributes)

    job = Job(
        name=request.name,
        owner=owner,
        queue=queue,
        application=sources.application,
        parent_job=None if request.parent_job_id is None else _hold_parent(owner, request.parent_job_id),
        arguments=request.arguments,
        replica_count=request.replica_count,
        auto_clean=request.auto_clean,
        resources_requested=request.resources_requested,
        env=request.env,
        labels=request.labels,
        attributes=request.attributes,
        plugin=queue.plugin,
        cpu_millis=resources.cpu_millis,
        memory_bytes=resources.memory_bytes,
        gpus=resources.gpus,
        waiting_replicas=request.replica_count,
        stop_grace_seconds=workload.stop_grace_seconds,
        **options,
    )
    check_takes_jobs(queue, job.parent_job)
    return job, [Step(job=job, name=sources.application.name, specification=Step.freeze(workload))]


def _hold_parent(owner: User, parent_id: int) -> Job:
    """Under the lock, a cancel either comes first and is seen here, or comes later and sees the child."""
    parent = share(Job.objects.filter(pk=parent_id), "SHARE")
    if parent is None:
        raise InvalidError.at("parent_job_id", message=f"There is no job with id {parent_id}")
    if not access.can_control(owner, parent):
        raise ForbiddenError(f"Only its owner or an administrator may name job {parent_id} as a parent.")
    if parent.stop_requested or parent.clean_requested:
        verb = "cleaned" if parent.clean_requested else "stopped"
        raise InvalidError.at(
            "parent_job_id", message=f"Job {parent_id} is or is being {verb}, so it takes no children"
        )
    return parent
