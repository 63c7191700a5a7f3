"""Tends an engine's workspaces for its supervisor: makes them, serves their files, and removes them."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from threading import Lock, Thread

from django.db.models import Q

from jobs import state
from jobs.database_copies import leftovers
from jobs.db.transactions import borrowed_connection
from jobs.execution.downloader import Downloader
from jobs.execution.output_storer import OutputStorer
from jobs.execution.transfer_turns import Turns
from jobs.execution.transfer_worker import TransferWorker
from jobs.execution.working_copies import WorkingCopies
from jobs.flows.downloads.cache import Order
from jobs.models import Engine, Leftover, Transfer, Workspace
from jobs.models.workspace import TO_INSPECT, TO_REMOVE, UNDER_WAY
from jobs.util.error_log import ThrottledErrorLog
from jobs.util.loop import Loop
from jobs.workspaces.inspecting import inspect
from jobs.workspaces.transfers import BEING_COPIED, IN_ORDER, Kind, State
from plugins.errors import CannotRunError
from plugins.values import Volume
from plugins.workspaces import Workspaces

logger = logging.getLogger(__name__)

LOOK_SECONDS = 2.0  # how long work waits when its wake-up is lost
SWEEP_SECONDS = 300.0
INSPECT_SECONDS = 30.0
INSPECTIONS_IN_A_ROUND = 1000
LONGEST_REDO_SECONDS = 60.0  # between tries at an upload that broke off
REMOVALS_AT_ONCE = 8


class WorkspaceManager(Loop):
    """Each task has a daemon thread, because a copy may take far longer than a worker may take to stop."""

    def __init__(self, row: Engine, workspaces: Workspaces | None) -> None:
        error_log = ThrottledErrorLog(logger, f"workspaces of engine {row.name}")
        super().__init__(f"workspace-manager-{row.name}", self._begin_due, error_log, every=LOOK_SECONDS)
        self._row, self._workspaces = row, workspaces
        self._sweep_at, self._inspect_at = time.monotonic() + SWEEP_SECONDS, time.monotonic() + INSPECT_SECONDS
        self._lock = Lock()
        self._tasks: dict[tuple[str, int], Future[None]] = {}
        self._turns = Turns()
        self._redos: dict[int, tuple[float, float]] = {}  # by upload: when to try again, and the pause after that
        self._removal_tried_at: dict[int, float] = {}
        self._downloader = Downloader(row.pk, workspaces, self._stopping) if workspaces else None
        self._copies = WorkingCopies(workspaces, self._transfer_worker, error_log.note) if workspaces else None
        self.output_storer = OutputStorer(workspaces, self._stopping)

    @property
    def _transfer_worker(self) -> TransferWorker:
        if self._workspaces is None:
            raise CannotRunError("its plugin no longer has workspaces")
        return TransferWorker(self._workspaces, self._stopping)

    def prepare(self, name: str) -> Future[None] | None:
        """Begin to make the workspace, or join in the wait for it or for an upload to it. None if it is ready."""
        with self._lock, borrowed_connection():  # or a preparation could end between the look and the joining
            workspace = Workspace.objects.get(name=name)
            if workspace.removed:
                raise CannotRunError("its workspace is gone")
            if workspace.ready:
                upload_id = workspace.transfers.filter(BEING_COPIED).values_list("pk", flat=True).first()
                return self._begin_transfer(upload_id) if upload_id else None
            return self._begin("prepare", workspace.pk, partial(self._transfer_worker.prepare, workspace))

    def prepare_working_copy(self, name: str, replica: int) -> Future[None] | None:
        """Likewise for a replica's copy in a workspace that is ready."""
        if self._copies is None:
            raise CannotRunError("its plugin no longer has workspaces")
        return self._copies.prepare(name, replica)

    def download(self, order: Order) -> Future[Volume]:
        """Begin to bring a resource's cached copy up to date."""
        if self._downloader is None:
            raise CannotRunError("its plugin no longer has workspaces")
        return self._downloader.begin(order)

    def _begin_due(self) -> None:
        if not self._workspaces:
            return
        with self._lock, borrowed_connection():
            self._begin_transfers()
            self._begin_removals()
            if time.monotonic() >= self._inspect_at:
                self._inspect_at = time.monotonic() + INSPECT_SECONDS
                self._begin("inspect", 0, self._inspect)
            if time.monotonic() >= self._sweep_at:
                self._sweep_at = time.monotonic() + SWEEP_SECONDS
                self._begin("sweep", 0, partial(self._sweep, list(self._row.scopes)))

    def _begin_transfers(self) -> None:
        under_way = Transfer.objects.filter(UNDER_WAY, workspace__engine=self._row, workspace__removed=False)
        found = under_way.order_by(*IN_ORDER).values_list("pk", "owner", "kind", "state", "workspace")
        due, abandoned, receiving = [], [], set()
        for pk, owner_id, kind, transfer_state, workspace_id in found:
            is_mine = ("transfer", pk) in self._tasks
            if kind == Kind.UPLOAD:  # one at a time, or an upload that is redone could undo a later one
                if workspace_id not in receiving and not is_mine and time.monotonic() >= self._redos.get(pk, (0, 0))[0]:
                    due.append((pk, owner_id))
                receiving.add(workspace_id)
            elif transfer_state == State.WAITING:
                due.append((pk, owner_id))
            elif not is_mine:
                abandoned.append(pk)
        for pk in set(self._redos) - {pk for pk, *_ in found}:
            self._redos.pop(pk, None)
        if abandoned:
            under_way.filter(pk__in=abandoned).update(state=State.FAILED, message="its worker stopped")
        for pk in self._turns.choose(due):
            self._begin_transfer(pk)

    def _begin_transfer(self, pk: int) -> Future[None] | None:
        """The caller holds the lock. None if its client has left."""
        if task := self._tasks.get(("transfer", pk)):
            return task
        worker, row = self._transfer_worker, Transfer.objects.filter(UNDER_WAY, pk=pk)
        if not row.update(state=State.WORKING) or not (transfer := row.select_related("workspace").first()):
            return None
        self._turns.take(pk, transfer.owner_id)
        return self._begin("transfer", pk, partial(self._carry_out, worker, transfer))

    def _carry_out(self, worker: TransferWorker, transfer: Transfer) -> None:
        _, pause = self._redos.pop(transfer.pk, (0, LOOK_SECONDS / 2))
        try:
            if transfer.kind == Kind.UPLOAD:
                worker.deliver(transfer)
            else:
                worker.serve(transfer, partial(self._turns.set_aside, transfer.pk))
        except Exception:
            if transfer.kind == Kind.UPLOAD and transfer.moved:
                self._redos[transfer.pk] = time.monotonic() + pause, min(2 * pause, LONGEST_REDO_SECONDS)
            raise
        finally:
            self._turns.give_back(transfer.pk)

    def _begin_removals(self) -> None:
        """Those that were tried longest ago go first, so that a few that are stuck hold up no other."""
        assert self._copies
        busy = {*self._under_way("remove"), *self._under_way("prepare"), *self._copies.busy_workspaces()}
        tried_at = self._removal_tried_at
        due = list(Workspace.objects.filter(TO_REMOVE, engine=self._row).exclude(pk__in=busy)[:1000])
        due.sort(key=lambda workspace: tried_at.get(workspace.pk, 0))
        for workspace in due[: REMOVALS_AT_ONCE - len(self._under_way("remove"))]:
            if time.monotonic() - tried_at.get(workspace.pk, 0) >= LOOK_SECONDS:
                tried_at[workspace.pk] = time.monotonic()
                self._begin("remove", workspace.pk, partial(self._remove, workspace))

    def _remove(self, workspace: Workspace) -> None:
        assert self._workspaces
        with borrowed_connection():
            workspace.transfers.update(state=State.MISSING, message="the workspace is being cleaned")
        self._workspaces.remove(workspace.workload.scope, workspace.name)
        with borrowed_connection():
            Workspace.objects.filter(pk=workspace.pk).update(removed=True)
            state.finish_cleaning(Q(pk=workspace.made_by))
        self._removal_tried_at.pop(workspace.pk, None)

    def _inspect(self) -> None:
        assert self._workspaces
        with borrowed_connection():
            due = list(Workspace.objects.filter(TO_INSPECT, engine=self._row)[:INSPECTIONS_IN_A_ROUND])
        for workspace in due:
            if self._stopping.is_set():
                return
            try:
                inspect(workspace, self._workspaces.is_empty)
            except Exception as error:
                self._error_log.note(error)

    def _sweep(self, scopes: Sequence[str]) -> None:
        assert self._workspaces
        for scope in scopes:
            found = set(self._workspaces.names(scope))
            with borrowed_connection():
                kept = set(Workspace.objects.filter(name__in=found, removed=False).values_list("name", flat=True))
                kept |= leftovers.record(
                    self._row.pk, scope, Leftover.Kind.WORKSPACE, leftovers.unknown_workspaces(found)
                )
            for name in found - kept:
                logger.warning("Removing workspace %s, which no job has", name)
                try:
                    self._workspaces.remove(scope, name)
                except Exception as error:
                    self._error_log.note(error)

    def _under_way(self, kind: str) -> list[int]:
        return [pk for each, pk in self._tasks if each == kind]

    def _begin(self, kind: str, pk: int, work: Callable[[], None]) -> Future[None]:
        """The caller holds the lock."""
        if (kind, pk) not in self._tasks:
            self._tasks[kind, pk] = Future()
            Thread(target=self._do, args=[kind, pk, work], name=f"workspace-{kind}", daemon=True).start()
        return self._tasks[kind, pk]

    def _do(self, kind: str, pk: int, work: Callable[[], None]) -> None:
        failure = None
        try:
            work()
        except Exception as error:
            self._error_log.note(failure := error)
        with self._lock:
            outcome = self._tasks.pop((kind, pk))
        if failure:
            outcome.set_exception(failure)
        else:
            outcome.set_result(None)
        self.wake()
