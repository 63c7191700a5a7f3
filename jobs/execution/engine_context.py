"""What the runners of one engine share in one worker."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Semaphore

from django.db.models import Exists, OuterRef

from jobs.db.transactions import borrowed_connection
from jobs.execution.image_puller import Puller
from jobs.execution.reporter import Reporter
from jobs.execution.workspace_manager import WorkspaceManager
from jobs.flows.downloads.cache import Order
from jobs.models import Transfer, Workspace
from jobs.workspaces import working_copies
from jobs.workspaces.transfers import BEING_COPIED
from plugins.base import Engine
from plugins.values import Volume

FINAL_LOGS_AT_ONCE = 8  # each may take about 2 MB


class NeedsSupervisorError(Exception):
    """Only an engine's supervisor makes and fills volumes, so that no two workers write to one."""


@dataclass(frozen=True, slots=True)
class EngineContext:
    engine: Engine
    identity: str
    puller: Puller
    workspace_manager: WorkspaceManager | None  # only a supervisor has one
    reporter: Reporter
    nudge: Callable[[int], None]  # has an attempt advanced soon
    final_log_turns: Semaphore = field(default_factory=lambda: Semaphore(FINAL_LOGS_AT_ONCE))

    def prepare_workspace(self, name: str) -> Future[None] | None:
        """Begin to make the workspace, or join in the wait for it. None if it is ready."""
        if self.workspace_manager:
            return self.workspace_manager.prepare(name)
        with borrowed_connection():
            is_receiving = Exists(Transfer.objects.filter(BEING_COPIED, workspace=OuterRef("pk")))
            if not Workspace.objects.filter(~is_receiving, name=name, ready=True, removed=False).exists():
                raise NeedsSupervisorError
        return None

    def prepare_working_copy(self, name: str, replica: int) -> Future[None] | None:
        if self.workspace_manager:
            return self.workspace_manager.prepare_working_copy(name, replica)
        with borrowed_connection():
            if not working_copies.is_whole(name, replica):
                raise NeedsSupervisorError
        return None

    def store_outputs(self, attempt_id: int, owner: str) -> Future[None]:
        if not self.workspace_manager:
            raise NeedsSupervisorError
        return self.workspace_manager.output_storer.begin(attempt_id, owner)

    def download(self, order: Order) -> Future[Volume]:
        if not self.workspace_manager:
            raise NeedsSupervisorError
        return self.workspace_manager.download(order)
