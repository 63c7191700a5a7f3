"""Rights on workspaces. They are those on the job that made one: a job that comes to share it adds nobody."""

from django.db.models import QuerySet

from jobs.access.callers import Caller, is_unbounded
from jobs.access.conditions import controlled_by, seen_by
from jobs.errors import ForbiddenError
from jobs.models import Job, Workspace


def visible_workspaces(caller: Caller) -> QuerySet[Workspace]:
    return Workspace.objects.filter(seen_by(caller))


def can_read_files(caller: Caller, job: Job) -> bool:
    """Of a job that the caller sees."""
    return _is_among(visible_workspaces(caller), caller, job)


def check_read_files(caller: Caller, job: Job) -> None:
    if not can_read_files(caller, job):
        raise ForbiddenError(f"Job {job.pk} shares the workspace of a job that you may not see.")


def can_write_files(caller: Caller, job: Job) -> bool:
    """Whether the caller, who controls the job, may upload to its workspace or hand it to another job."""
    return _is_among(Workspace.objects.filter(controlled_by(caller)), caller, job)


def check_write_files(caller: Caller, job: Job) -> None:
    if not can_write_files(caller, job):
        raise ForbiddenError(f"Job {job.pk} shares the workspace of a job that you may not control.")


def _is_among(allowed: QuerySet[Workspace], caller: Caller, job: Job) -> bool:
    return job.workspace_id is None or is_unbounded(caller) or allowed.filter(pk=job.workspace_id).exists()
