"""Copies into a new workspace, or a working copy, the stored outputs of the jobs that its job runs after.

They are one archive, since an array has many, and each archive costs a call to the runtime.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from jobs.db.transactions import borrowed_connection, storable
from jobs.filesets.reading import Most
from jobs.models import Job, Workspace
from jobs.models.job import WITH_WORKING_COPIES
from jobs.outputs import needed
from jobs.outputs.clashes import check_no_clash
from jobs.outputs.needed import NeededOutput
from jobs.storage import BlobLostError
from jobs.util.errors import ConflictError, ForbiddenError
from plugins import archives
from plugins.errors import CannotRunError, RefusedError

Unpack = Callable[[Iterable[bytes]], None]


def awaited_outputs(workspace: Workspace) -> list[NeededOutput]:
    """Those that it, or each of its working copies, is yet to get. Raises `CannotRunError`."""
    if not workspace.awaits_outputs:
        return []
    with explaining(), borrowed_connection():
        return needed.needed_by(Job.objects.select_related("owner").get(pk=workspace.made_by or 0))


def unpack_outputs(workspace: Workspace, unpack: Unpack, most: Most) -> None:
    """Repeatable. An array with working copies gets them only in those, so here they are only checked."""
    outputs = awaited_outputs(workspace)
    with explaining():
        check_no_clash(outputs)
    with borrowed_connection():
        if workspace.jobs.filter(WITH_WORKING_COPIES).exists():
            return
    copy_outputs(outputs, unpack, most)
    with borrowed_connection():  # or a later try would write them over the uploads that have followed
        Workspace.objects.filter(pk=workspace.pk).update(awaits_outputs=False)


def copy_outputs(
    outputs: Sequence[NeededOutput], unpack: Unpack, most: Most, folder: str = "", but: Container[str] = ()
) -> None:
    """The paths in `but` stay as they are."""
    with explaining():
        unpack(archives.write(each for each in needed.members(outputs, folder, most) if each[0].path not in but))


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except (ConflictError, ForbiddenError, RefusedError, BlobLostError) as error:
        raise CannotRunError(storable(f"it did not get the outputs that it needs. {str(error).rstrip('.')}")) from None
