"""Which workspace a new job gets."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from jobs import installation
from jobs.models import Job, Step, Workspace, WorkspaceInput
from jobs.util.errors import ConflictError, InvalidError
from plugins.base import Plugin
from plugins.values import Workload


def give_workspace(
    job: Job,
    wanted: bool | None,
    plugin: Plugin,
    workload: Workload,
    continues: Job | None = None,
    inputs: Sequence[WorkspaceInput] = (),
    *,
    gets_outputs: bool = False,
) -> Workload:
    """Set the unsaved job's workspace, and return its prepared workload with it.

    None inherits the parent's. A rerun that `continues` a job has that job's. A job with `inputs`, a `workdir` or a
    `private_workspace` has a new one, as has one that `gets_outputs` of other jobs. A step of a pipeline inherits none.
    """
    if job.workdir and not plugin.starts_in_workspaces:
        raise InvalidError.at(
            "workdir", message=f"The plugin of queue {job.queue} cannot start a command in a workspace"
        )
    if continues and (workspace := continues.workspace):
        job.workspace = workspace
        if not _reaches(job, workload, continues, workspace):
            raise ConflictError(
                f"Queue {job.queue} cannot reach the workspace of job {continues.pk}, as it has another plugin or "
                "namespace than the job had. Rerun the whole job."
            )
        return replace(workload, workspace=workspace.name)
    has_own = bool(inputs) or gets_outputs or job.workdir or job.private_workspace
    parent = None if has_own or job.pipeline else job.parent_job
    if parent and wanted is not False and (workspace := parent.workspace):  # read once for a whole batch
        job.workspace = workspace
        if workspace.is_gone:
            message = f"The workspace of job {parent.pk} is gone: say `workspace: false`"
            raise InvalidError.at("workspace", message=message)
        if not _reaches(job, workload, parent, workspace):
            message = (
                f"Queue {job.queue} cannot reach the workspace of job {parent.pk}, as it has another plugin or "
                "namespace: choose another queue, or say `workspace: false`"
            )
            raise InvalidError.at("workspace", message=message)
        return replace(workload, workspace=workspace.name)
    if not (wanted or has_own):
        return workload
    if not plugin.has_workspaces:
        raise InvalidError.at(
            "inputs" if inputs else "workspace", message=f"The plugin of queue {job.queue} has no workspaces"
        )
    job.workspace = workspace = new_workspace(workload)
    workspace.unsaved_inputs, workspace.awaits_outputs = inputs, gets_outputs
    return replace(workload, workspace=workspace.name)


def new_workspace(workload: Workload) -> Workspace:
    name = f"resman-{installation.key()}-ws-{secrets.token_hex(8)}"
    specification = Step.freeze(Workload(scope=workload.scope, options=workload.options, workspace=name))
    return Workspace(name=name, specification=specification)


def _reaches(job: Job, workload: Workload, other: Job, workspace: Workspace) -> bool:
    return job.plugin_id == other.plugin_id and workload.scope == workspace.workload.scope
