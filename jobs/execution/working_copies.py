"""Makes the working copies of an array's replicas, and trims those that are no longer in use.

Trimming deletes only the files that are still as they were sent. So a long sweep does not fill the disk with copies of
its inputs, nothing that a replica wrote is lost, and a rerun's replica gets its copy back as it left it.
"""

from collections.abc import Callable, Container, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from threading import Lock
from weakref import WeakValueDictionary

from jobs.db.transactions import borrowed_connection
from jobs.execution.lane import Lane
from jobs.execution.starting_files import StartingFiles
from jobs.execution.transfer_worker import TransferWorker
from jobs.models import Workspace
from jobs.workspaces.working_copies import folder_of, idle, is_whole
from plugins.archives import Entry, Kind
from plugins.errors import CannotRunError, RefusedError
from plugins.workspaces import NoSuchFileError, Workspaces, steps

AT_ONCE, OF_ONE_OWNER = 8, 4  # of one engine
IDLE_BYTES = 256 * 1024**2  # of one workspace's idle copies: trimming less is not worth its time

Key = tuple[int, int | None]  # a workspace, and the replica whose copy is made, or None for its trimming


class _Subtrees(Container[str]):
    """These paths and all below them, since a replica may have put a link or a file in a folder's place."""

    def __init__(self, tops: set[str]) -> None:
        self._tops = tops

    def __contains__(self, path: object) -> bool:
        return bool(self._tops) and not self._tops.isdisjoint(steps(str(path)))


def _identity(entry: Entry) -> tuple[object, ...]:
    details = {Kind.FILE: (entry.size, entry.modified), Kind.LINK: entry.target}
    return entry.path, entry.kind, details.get(entry.kind)


class WorkingCopies:
    def __init__(self, workspaces: Workspaces, worker: TransferWorker, on_error: Callable[[Exception], None]) -> None:
        self._workspaces, self._worker, self._on_error = workspaces, worker, on_error
        self._lane = Lane("working-copies", AT_ONCE, OF_ONE_OWNER)
        self._lock = Lock()
        self._tasks: dict[Key, Future[None]] = {}
        self._turns: WeakValueDictionary[Key, Lock] = WeakValueDictionary()

    def prepare(self, name: str, replica: int) -> Future[None] | None:
        """Begin to make the replica's copy, or join in the wait for it. None if it is ready."""
        with borrowed_connection():
            if is_whole(name, replica):
                return None
            workspace = Workspace.objects.get(name=name)
        return self._begin(workspace, replica, partial(self._make, workspace, replica))

    def busy_workspaces(self) -> set[int]:
        with self._lock:
            return {workspace_id for workspace_id, _ in self._tasks}

    def _make(self, workspace: Workspace, replica: int) -> None:
        folder, sent = folder_of(replica), StartingFiles.of(workspace)
        with self._turn(workspace, replica):
            with borrowed_connection():
                workspace.refresh_from_db(fields=["remove_requested", "removed"])
                copy = workspace.working_copies.filter(replica=replica).first()
            if workspace.is_gone:
                raise CannotRunError("its workspace is gone")
            if copy and copy.is_whole:
                return
            try:
                found = self._entries(workspace, folder, sent) if copy else ()
                written = {entry.path for entry, is_sent in found if not is_sent and entry.kind is not Kind.FOLDER}
                self._worker.fill(workspace, folder, sent, _Subtrees(written))
            except RefusedError as error:
                raise CannotRunError(f"its working copy could not be made: {error}") from None
            with borrowed_connection():
                workspace.working_copies.update_or_create(replica=replica, defaults={"is_whole": True})
        self._begin(workspace, None, partial(self._trim_idle, workspace, sent))

    def _trim_idle(self, workspace: Workspace, sent: StartingFiles) -> None:
        while True:
            with borrowed_connection():
                replicas = list(idle(workspace).filter(is_whole=True).values_list("replica", flat=True))
            if sent.disk_bytes * len(replicas) <= IDLE_BYTES:
                return
            self._trim(workspace, min(replicas), sent)

    def _trim(self, workspace: Workspace, replica: int, sent: StartingFiles) -> None:
        folder, copy = folder_of(replica), workspace.working_copies.filter(replica=replica)
        with self._turn(workspace, replica):
            with borrowed_connection():
                # In this order, a rerun's new attempt either is seen here, or sees that its copy must be made whole.
                copy.update(is_whole=False)
                if not idle(workspace).filter(replica=replica).exists():
                    copy.update(is_whole=True)
                    return
            found = self._entries(workspace, folder, sent)
            paths = [entry.path for entry, is_sent in found if is_sent and entry.kind is not Kind.LINK]
            self._workspaces.delete(workspace.workload, sorted(paths, reverse=True))  # a folder after what it holds

    def _entries(self, workspace: Workspace, folder: str, sent: StartingFiles) -> Iterator[tuple[Entry, bool]]:
        """All that is in the copy, and whether each is still as it was sent."""
        as_sent = set(map(_identity, sent.entries(folder)))
        with suppress(NoSuchFileError), closing(self._workspaces.tree(workspace.workload, folder)) as found:
            yield from ((entry, _identity(entry) in as_sent) for entry in found)

    def _turn(self, workspace: Workspace, replica: int) -> Lock:
        with self._lock:
            return self._turns.setdefault((workspace.pk, replica), Lock())

    def _begin(self, workspace: Workspace, replica: int | None, work: Callable[[], None]) -> Future[None]:
        with self._lock:
            if (key := (workspace.pk, replica)) not in self._tasks:
                self._tasks[key] = Future()
                # Trimming takes turns as an owner of its own, so it never waits behind all of a sweep's copies.
                self._lane.add(f"{workspace.owner_id} {replica is None}", partial(self._do, key, work))
            return self._tasks[key]

    def _do(self, key: Key, work: Callable[[], None]) -> None:
        failure = None
        try:
            work()
        except Exception as error:
            self._on_error(failure := error)
        with self._lock:
            outcome = self._tasks.pop(key)
        if failure:
            outcome.set_exception(failure)
        else:
            outcome.set_result(None)
