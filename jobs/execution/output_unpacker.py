"""Copies into a new workspace the stored outputs of the jobs that its job runs after."""

from collections.abc import Callable, Iterable

from jobs.db.transactions import borrowed_connection, storable
from jobs.models import Job, Workspace
from jobs.outputs import needed
from jobs.outputs.clashes import check_no_clash
from jobs.storage import BlobLostError
from jobs.util.errors import ConflictError, ForbiddenError
from plugins import archives
from plugins.errors import CannotRunError, RefusedError


def unpack_outputs(workspace: Workspace, unpack: Callable[[Iterable[bytes]], None], most: Callable[[], int]) -> None:
    """Repeatable. They are one archive, since an array has many, and each archive costs a call to the runtime."""
    try:
        with borrowed_connection():
            outputs = needed.needed_by(Job.objects.select_related("owner").get(pk=workspace.made_by or 0))
        check_no_clash(outputs)
        unpack(archives.write(needed.members(outputs, "", most)))
    except (ConflictError, ForbiddenError, RefusedError, BlobLostError) as error:
        raise CannotRunError(storable(f"it did not get the outputs that it needs. {str(error).rstrip('.')}")) from None
    with borrowed_connection():  # or a later try would write them over the uploads that have followed
        Workspace.objects.filter(pk=workspace.pk).update(awaits_outputs=False)
