"""Deletes inputs at their owner's word."""

from django.db.models import Q

from jobs.filesets.collecting import delete_unused, drop_loose_parts, release_inputs
from jobs.models import FileSet, Schedule, WorkspaceInput
from jobs.util.errors import ConflictError

JOBS_NAMED = 10


def delete_input(fileset: FileSet) -> None:
    uses, row = WorkspaceInput.objects.filter(fileset=fileset), FileSet.objects.filter(pk=fileset.pk)
    blob_ids = list(fileset.blobs.values_list("blob", flat=True))
    while release_inputs(uses):
        pass
    if not delete_unused(row) and row.exists():
        if schedule := Schedule.objects.filter(inputs__fileset=fileset).first():
            raise ConflictError(f"Input {fileset.key} is in use by schedule {schedule}. Update or delete that first.")
        makers = uses.order_by("workspace__made_by").values_list("workspace__made_by", flat=True).distinct()
        job_ids = ", ".join(map(str, makers[:JOBS_NAMED])) or "one that is being submitted"
        raise ConflictError(f"Input {fileset.key} is in use. Clean the jobs that have it first: {job_ids}.")
    drop_loose_parts(fileset.owner_id, Q(blob__in=blob_ids))


def prune_inputs(owner_id: int) -> int:
    """Delete all that nothing uses, and what unfinished uploads have left. Return how many inputs that was."""
    while release_inputs(WorkspaceInput.objects.filter(fileset__owner=owner_id)):
        pass
    deleted = 0
    while some := delete_unused(FileSet.objects.filter(owner=owner_id, is_input=True)):
        deleted += some
    drop_loose_parts(owner_id, Q())
    return deleted
