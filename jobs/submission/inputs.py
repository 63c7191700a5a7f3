"""Finds the stored inputs that a request names."""

from jobs.models import Job, WorkspaceInput
from jobs.submission.job_options import JobRequest
from jobs.submission.lookups import Lookups
from jobs.util.errors import ConflictError, InvalidError


def resolve_inputs(lookups: Lookups, request: JobRequest, repeats: Job | None) -> list[WorkspaceInput]:
    """Unsaved. A rerun that `repeats` a job has that job's inputs, whoever stored them."""
    if request.has_own_workspace and request.workspace and (parent := lookups.parent(request)) and parent.workspace_id:
        field = next(name for name in ("inputs", "workdir", "private_workspace") if getattr(request, name))
        message = (
            f"A job with {field} has a workspace of its own, and `workspace: true` asks for that of job {parent.pk}: "
            "leave one of the two out"
        )
        raise InvalidError.at(field, message=message)
    resolved = []
    for index, each in enumerate(request.inputs):
        if fileset := lookups.input(each.id, of_anyone=repeats is not None):
            resolved.append(WorkspaceInput(fileset=fileset, path=each.path))
        elif repeats:
            raise ConflictError(
                f"Input {each.id} of job {repeats.pk} has expired or was deleted. Submit a new job with its files."
            )
        else:
            message = f"You have no input with id {each.id}. If it has expired, send its files again"
            raise InvalidError.at("inputs", index, "id", message=message)
    return resolved
