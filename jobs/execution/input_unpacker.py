"""Fills a new workspace, or a replica's working copy, with its job's inputs."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from posixpath import join

from jobs import filesets
from jobs.db.transactions import borrowed_connection
from jobs.filesets.collecting import distrust
from jobs.models import Workspace, WorkspaceInput
from jobs.storage import BlobLostError
from plugins import archives
from plugins.archives import Entry, Kind
from plugins.errors import CannotRunError, RefusedError
from plugins.workspaces import Workspaces, own_errors_kept, steps

Watch = Callable[[Iterable[bytes]], Iterable[bytes]]  # sees each block of a copy, and may raise to end it


def inputs_of(workspace: Workspace) -> list[WorkspaceInput]:
    """In the order in which they are unpacked."""
    with borrowed_connection():
        return list(workspace.inputs.select_related("fileset").order_by("pk"))


class InputUnpacker:
    """Each input is an archive of its own, so the runtime writes none through a link that another has made."""

    def __init__(self, workspaces: Workspaces, watch: Watch, most: Callable[[], int]) -> None:
        self._workspaces, self._watch, self._most = workspaces, watch, most

    def make_workspace(self, workspace: Workspace) -> None:
        """Repeatable. An array whose replicas have working copies gets its inputs only in those."""
        inputs, workload = inputs_of(workspace), workspace.workload
        with borrowed_connection():
            job = workspace.jobs.filter(workdir=True).only("workdir", "parallelism").first() if inputs else None
        if job and job.has_working_copies:
            inputs = []
        if not inputs or inputs[0].unpacked:
            self._workspaces.create(workload)
        for each in inputs:
            if each.unpacked:
                continue
            with _explaining(each):
                if each is inputs[0]:
                    self._workspaces.create_with(
                        workload, partial(self._archive, each, later=inputs[1:] if job else ())
                    )
                else:
                    self._unpack(workspace, self._archive(each))
            with borrowed_connection():  # or a later try would write it over the uploads that have followed
                WorkspaceInput.objects.filter(pk=each.pk, workspace=workspace).update(unpacked=True)

    def fill(self, workspace: Workspace, folder: str, inputs: Sequence[WorkspaceInput], but: Container[str]) -> None:
        """Repeatable. The paths in `but` stay as they are."""
        if not inputs:
            self._unpack(workspace, archives.write([(_open_folder(folder), ())]))
        for each in inputs:
            with _explaining(each):
                self._unpack(workspace, self._archive(each, folder, but, inputs[1:] if each is inputs[0] else ()))

    def _unpack(self, workspace: Workspace, archive: Iterable[bytes]) -> None:
        with own_errors_kept(archive) as blocks:
            self._workspaces.unpack(workspace.workload, blocks)

    def _archive(
        self, placed: WorkspaceInput, folder: str = "", but: Container[str] = (), later: Sequence[WorkspaceInput] = ()
    ) -> Iterator[bytes]:
        """A link gives way to a `later` input, as when a workdir's `data` leads to a local disk that is sent too."""
        taken = {step for each in later for step in steps(place_of(each, folder))}
        under = place_of(placed, folder)
        if under and not placed.fileset.files and not any(filesets.entries(placed.fileset)):
            yield archives.header(_open_folder(under))  # no member would make it
        members = filesets.members(placed.fileset, under=under, most=self._most)
        wanted = (
            (entry, content)
            for entry, content in members
            if entry.path not in but and not (entry.kind is Kind.LINK and entry.path in taken)
        )
        yield from self._watch(archives.write(wanted))


def place_of(placed: WorkspaceInput, folder: str) -> str:
    return join(folder, placed.path).removesuffix("/")


def _open_folder(path: str) -> Entry:
    return Entry(path, Kind.FOLDER, mode=0o777)


@contextmanager
def _explaining(placed: WorkspaceInput) -> Iterator[None]:
    try:
        yield
    except (RefusedError, BlobLostError) as error:
        if isinstance(error, BlobLostError):
            with borrowed_connection():
                distrust(set(placed.fileset.blobs.values_list("blob", flat=True)))
        raise CannotRunError(f"its input for {placed.path or '.'!r} could not be copied in: {error}") from None
