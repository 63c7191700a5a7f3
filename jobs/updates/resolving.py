"""Puts a waiting job through submission again, and takes from the outcome what new resources or a new queue change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jobs import access, state
from jobs.changes import flow_request_of, request_of
from jobs.flows.policy import Policy, policy_of
from jobs.flows.submitting import resolve_flow
from jobs.models import Job, Runner, Step, Workspace
from jobs.secrets import inheritance
from jobs.secrets.references import REFERENCES
from jobs.submission.submitting import resolve
from jobs.sweeps import params
from jobs.util.errors import ConflictError, InvalidError
from plugins.values import Workload

SIZE = ("resources_requested", "cpu_millis", "memory_bytes", "gpus", "memory_ceiling_bytes")
PLACE = ("queue", "plugin", "reservation_id", "timeout_seconds", "resolved_requirements", "is_controller")


def one_replica_of(job: Job) -> dict[str, Any]:
    """Fields that stand in for a sweep's params, whose rules bear only on the longest values. They never change."""
    if not (submitted := params.as_submitted(job)):
        return {}
    return {"params": [params.longest_values(submitted)], "replica_count": 1, "parallelism": 1}


def resolve_again(caller: access.Submitter, job: Job, fields: dict[str, Any]) -> tuple[dict[str, Any], state.Parts]:
    """The locked job's new columns, and its other rows unsaved. It has its owner's rights, whoever asks."""
    owner = caller if access.user_behind(caller).pk == job.owner_id else job.owner
    # Its parent and its prerequisites were accepted, and may have been stopped or deleted since.
    fields = {**fields, "parent_job_id": None, "depends_on": []}
    policy = None
    if job.is_flow:
        request = flow_request_of(job, fields)
        if not job.awaits_definition:  # or one that was delivered would be taken for the stub
            definition = {key: value for key, value in request.definition.items() if key != "logistics"}
            request = request.model_copy(update={"definition": definition})
        flow = resolve_flow(owner, request)
        new, steps, policy = flow.job, flow.layout.steps, flow.policy
    else:
        new, steps = resolve(owner, request_of(job, fields | {"after": []}), repeats=job)
    return (_moved if "queue_id" in fields else _resized)(job, new, steps, policy)


def _resized(job: Job, new: Job, steps: Sequence[Step], policy: Policy | None) -> tuple[dict[str, Any], state.Parts]:
    """All else stays as it was frozen, so that the replicas of one job run the same thing."""
    columns, parts = {name: getattr(new, name) for name in SIZE}, state.Parts()
    for stored, step in zip(job.steps.order_by("index"), steps, strict=True):
        if job.next_replica and step.workload.resources.memory_bytes == stored.workload.resources.memory_bytes:
            columns.pop("memory_bytes", None)  # a retry may have raised it
        stored.specification = Step.freeze(_with_size(stored.workload, step.workload))
        parts[stored] = ["specification"]
    if policy:
        frozen = policy_of(job.flow)
        template = _with_size(frozen.template, policy.template)
        job.flow.policy = replace(frozen, template=template, op_resources=policy.op_resources).freeze()
        parts[job.flow] = ["policy"]
    return columns, parts


def _with_size(workload: Workload, other: Workload) -> Workload:
    return replace(workload, resources=other.resources, shm_bytes=other.shm_bytes)


def _moved(job: Job, new: Job, steps: Sequence[Step], policy: Policy | None) -> tuple[dict[str, Any], state.Parts]:
    if job.only_host_id or Runner.objects.filter(job=job).exists():
        raise ConflictError(f"Job {job.pk} belongs to a benchmark or a pool, which chooses its queue.")
    if new.is_controller and not job.is_controller:  # whoever chose what it runs may have had a narrower token
        message = (
            f"Queue {new.queue} would give job {job.pk} a token, which it was not submitted with. Submit a new job"
        )
        raise InvalidError.at("queue_id", message=message)
    secrets = policy.secrets if policy else REFERENCES.validate_python(steps[0].secret_references)
    inheritance.check_rerun(job, secrets, f"on queue {new.queue} it")
    new.private |= job.private
    parts, workspace = state.Parts(), None
    if job.workspace_id:
        workspace = _moved_workspace(job, new)
        parts[workspace] = ["specification", "queue", "private"]

    def in_workspace(workload: Workload) -> Workload:
        return replace(workload, workspace=workspace.name) if workspace and workload.workspace else workload

    for stored, step in zip(job.steps.order_by("index"), steps, strict=True):
        stored.specification, stored.secret_references = (
            Step.freeze(in_workspace(step.workload)),
            step.secret_references,
        )
        parts[stored] = ["specification", "secret_references"]
    if policy:
        job.flow.policy = replace(policy, template=in_workspace(policy.template)).freeze()
        parts[job.flow] = ["policy"]
    return {name: getattr(new, name) for name in (*SIZE, *PLACE, "private")}, parts


def _moved_workspace(job: Job, new: Job) -> Workspace:
    """The job keeps its workspace, with its inputs and uploads. One that no other job or engine has goes anywhere."""
    assert new.workspace
    workspace = Workspace.objects.select_for_update(no_key=True).get(pk=job.workspace_id or 0)
    is_own = workspace.made_by == job.pk
    if is_own and workspace.engine_id is None and not workspace.jobs.exclude(pk=job.pk).exists():
        workspace.specification = Step.freeze(replace(new.workspace.workload, workspace=workspace.name))
    elif (new.plugin_id, new.workspace.workload.scope) != (job.plugin_id, workspace.workload.scope):
        message = (
            f"Queue {new.queue} cannot reach the workspace that job {job.pk} shares with other jobs, as it has another "
            "plugin or namespace"
        )
        raise InvalidError.at("queue_id", message=message)
    if is_own:
        workspace.queue_id, workspace.private = new.queue_id, workspace.private or new.private
    return workspace
