"""The worker's end of a transfer. It holds a database connection only between calls to the runtime."""

import heapq
import time
from collections.abc import Callable, Container, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from functools import partial
from itertools import islice
from threading import Event

from django.db import transaction
from django.db.models import F

from jobs.db.transactions import borrowed_connection, storable
from jobs.execution.input_unpacker import InputUnpacker
from jobs.execution.output_unpacker import copy_outputs, unpack_outputs
from jobs.execution.starting_files import StartingFiles
from jobs.models import Transfer, Workspace
from jobs.storage import BlobLostError, StorageAwayError
from jobs.workspaces import listings, uploads
from jobs.workspaces.parts import BlockBudget, DroppedError, PartReader
from jobs.workspaces.relaying import Relay
from jobs.workspaces.staged import UploadedTree
from jobs.workspaces.transfers import IN_ORDER, Kind, State
from plugins.archives import Entry
from plugins.archives.members import to_bytes
from plugins.errors import CannotRunError, PluginError, RefusedError, UnreachableError
from plugins.workspaces import NoSuchFileError, Workspaces, own_errors_kept

NOTE_SECONDS = 1.0  # between the records of an upload's progress
BLOCKS = BlockBudget(8 * 1024**2)  # for all engines of this worker


class StoppingError(UnreachableError):
    def __init__(self) -> None:
        super().__init__("its worker stopped")


class TransferWorker:
    def __init__(self, workspaces: Workspaces, stopping: Event) -> None:
        self._workspaces, self._stopping = workspaces, stopping
        self._unpacker = InputUnpacker(workspaces, self._until_stopped, BLOCKS.block_bytes)

    def prepare(self, workspace: Workspace) -> None:
        """Make the folder, and copy in its inputs and uploads. Repeatable. May raise `StorageAwayError`."""
        with BLOCKS.shared():
            self._unpacker.make_workspace(workspace)
        if workspace.awaits_outputs:
            unpack_outputs(workspace, partial(self._unpack, workspace), BLOCKS.block_bytes)
        while upload := self._next_staged(workspace):
            try:
                self._copy_in(workspace, upload)
            except DroppedError as error:
                with borrowed_connection():
                    if workspace.transfers.filter(pk=upload.pk, state=State.STAGED).exists():
                        raise UnreachableError("part of an upload is missing") from error
                continue  # a newer upload has replaced it
            except (RefusedError, BlobLostError) as error:
                what = "an uploaded archive" if upload.is_archive else f"its input {upload.path!r}"
                raise CannotRunError(f"{what} could not be copied in: {error}") from None

    def fill(self, workspace: Workspace, folder: str, sent: StartingFiles, but: Container[str]) -> None:
        """Copy into a working copy's folder what it starts with."""
        with BLOCKS.shared():
            self._unpacker.fill(workspace, folder, sent.inputs, but)
        if sent.outputs:
            copy_outputs(sent.outputs, partial(self._unpack, workspace), BLOCKS.block_bytes, folder, but)

    def deliver(self, upload: Transfer) -> None:
        """Copy an upload into a folder that is ready. If this raises, part of it may be there: call it again."""
        assert upload.workspace
        try:
            self._copy_in(upload.workspace, upload)
        except StoppingError:
            raise
        except (RefusedError, CannotRunError, NoSuchFileError, BlobLostError, DroppedError) as error:
            self._fail(upload, error)
        except Exception as error:
            if upload.moved:
                self._note(upload, message=_words(error))
                raise
            self._fail(upload, error)

    def serve(self, transfer: Transfer, without_turn: Callable[[], AbstractContextManager[None]]) -> None:
        """Answer a download or a listing. It enters `without_turn` to wait for a client that is far behind."""
        assert transfer.workspace
        try:
            if transfer.kind == Kind.DOWNLOAD:
                self._download(transfer.workspace, transfer, Relay(transfer, self._check_goes_on, without_turn))
            else:
                self._list(transfer.workspace, transfer)
        except Exception as error:
            self._fail(transfer, error)

    def _next_staged(self, workspace: Workspace) -> Transfer | None:
        """Once there is none the workspace is ready, and uploads go straight in."""
        with borrowed_connection(), transaction.atomic():
            row = Workspace.objects.filter(pk=workspace.pk)
            row.select_for_update(no_key=True).get()
            if not (upload := workspace.transfers.filter(state=State.STAGED).order_by(*IN_ORDER).first()):
                row.update(ready=True)
            return upload

    def _copy_in(self, workspace: Workspace, upload: Transfer) -> None:
        workload, size = workspace.workload, upload.size or 0
        if upload.is_archive:
            source = UploadedTree(Transfer.objects.filter(pk=upload.pk)).replay(BLOCKS.block_bytes)
        else:
            source = PartReader(upload.content_id, BLOCKS.block_bytes).content(0, size)
        with BLOCKS.shared(), closing(source), own_errors_kept(self._noting(upload, source)) as blocks:
            if upload.is_archive:
                self._workspaces.unpack(workload, blocks)
            else:
                self._workspaces.write(workload, upload.path, size, blocks)
        with borrowed_connection():
            uploads.keep(workspace.pk, upload)

    def _unpack(self, workspace: Workspace, archive: Iterable[bytes]) -> None:
        with BLOCKS.shared(), own_errors_kept(self._until_stopped(archive)) as blocks:
            self._workspaces.unpack(workspace.workload, blocks)

    def _until_stopped(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._check_goes_on()
            yield block

    def _noting(self, upload: Transfer, blocks: Iterable[bytes]) -> Iterator[bytes]:
        unnoted, note_at = 0, 0.0
        for block in self._until_stopped(blocks):
            unnoted += len(block)
            if time.monotonic() >= note_at:  # before the first block, so that 0 means that nothing has changed
                if not self._note(upload, moved=F("moved") + unnoted, message=""):
                    raise DroppedError
                upload.moved, unnoted, note_at = upload.moved + unnoted, 0, time.monotonic() + NOTE_SECONDS
            yield block

    def _download(self, workspace: Workspace, transfer: Transfer, relay: Relay) -> None:
        workload, path = workspace.workload, transfer.path
        with BLOCKS.shared():
            if transfer.is_archive:
                with self._workspaces.pack(workload, path) as pieces:
                    relay.send(pieces, BLOCKS.block_bytes)
            else:
                with self._workspaces.read_range(workload, path, **transfer.options) as (size, pieces):
                    self._note(transfer, size=size)
                    relay.send(pieces, BLOCKS.block_bytes)
            relay.finish()

    def _list(self, workspace: Workspace, transfer: Transfer) -> None:
        limit, cursor = transfer.options["limit"], transfer.options["after"]
        with closing(self._entries(workspace, transfer)) as entries:
            if cursor is None:
                found = list(islice(entries, limit))
            else:
                after = listings.path_after(cursor)
                later = (each for each in entries if to_bytes(each.path) > after)
                found = heapq.nsmallest(limit, later, key=lambda each: to_bytes(each.path))
        self._note(transfer, files=[listings.to_json(each) for each in found], state=State.DONE)

    def _entries(self, workspace: Workspace, listing: Transfer) -> Generator[Entry, None, None]:
        if listing.kind == Kind.LIST_FOLDER:
            yield from self._workspaces.entries(workspace.workload, listing.path)
            return
        with closing(self._workspaces.files(workspace.workload, listing.path)) as files:
            for file in files:
                yield Entry(file.path, size=file.size, modified=int(file.modified))

    def _check_goes_on(self) -> None:
        if self._stopping.is_set():
            raise StoppingError

    def _fail(self, transfer: Transfer, error: Exception) -> None:
        """Tell the client, and raise what belongs in the worker's log."""
        self._note(transfer, state=_state_after(error), message=_words(error))
        if not isinstance(error, PluginError | DroppedError):
            raise error

    def _note(self, transfer: Transfer, **changes: object) -> bool:
        """False if it is no longer wanted."""
        with borrowed_connection():
            return bool(Transfer.objects.filter(pk=transfer.pk, state=transfer.state).update(**changes))


def _state_after(error: Exception) -> Transfer.State:
    if isinstance(error, NoSuchFileError):
        return State.MISSING
    return State.REFUSED if isinstance(error, RefusedError | CannotRunError) else State.FAILED


def _words(error: Exception) -> str:
    is_for_users = isinstance(error, PluginError | DroppedError | StorageAwayError | BlobLostError)
    return storable(str(error)) if is_for_users else "the worker failed, and its log says why"
