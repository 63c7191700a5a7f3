"""The elected worker's loop over one engine."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from django.contrib.postgres.functions import TransactionNow
from django.db.models import Case, F, IntegerField, OuterRef, Q, Subquery, Value, When
from django.db.models.functions import Cast
from django.db.models.lookups import IsNull

from jobs.db.prepared import Prepared, parameter
from jobs.db.transactions import borrowed_connection
from jobs.execution import inventory, subscriptions
from jobs.execution.assignments import Assignment, load_assignments
from jobs.execution.claims import Claims
from jobs.execution.dispatcher import Dispatcher
from jobs.execution.election import Election
from jobs.execution.health_checker import HealthChecker
from jobs.execution.lost_dispatches import GRACE_SECONDS, LostDispatches
from jobs.execution.op_runner import OpRunner
from jobs.execution.prefetcher import Prefetcher
from jobs.execution.usage_sampler import Sampler
from jobs.execution.watcher import Watcher
from jobs.execution.work_queue import REMOVALS_AT_ONCE, Batch
from jobs.execution.workspace_manager import WorkspaceManager
from jobs.hosts.liveness import heartbeat_seconds
from jobs.models import Attempt, AttemptState, Engine, Job
from jobs.models.attempt import LIVE, STORING, TO_REMOVE
from jobs.relay.server import RelayServer
from jobs.state import stop_jobs_with_cut_pipes
from plugins import base
from plugins.values import Sighting

REREAD_SECONDS = 2.0  # how long work waits when its wake-up is lost
LONGEST_REST_SECONDS = 0.2

_OF_ENGINE = Attempt.objects.filter(engine=parameter("engine"))
_KIND = Case(
    When(~Q(state=AttemptState.RUNNING), claimed_until__gt=TransactionNow(), then=Value("claimed")),
    When(~Q(state=AttemptState.ASSIGNED), then=Value("launched")),
    When(claimed_until=None, then=Value("never claimed")),
    default=Value("released"),
)
_TIMEOUT = Subquery(Job.objects.filter(pk=OuterRef("job")).values("timeout_seconds"))
_UNTIMED = Cast(Value(None), IntegerField())
_LIVE = _OF_ENGINE.filter(LIVE).values_list("pk", IsNull(F("stop_requested_at"), False), _KIND, _TIMEOUT)
_TO_REMOVE = _OF_ENGINE.filter(TO_REMOVE).values_list("pk", Value(False), Value("to remove"), _UNTIMED)
_STORING_LATE = _OF_ENGINE.filter(STORING, ~LIVE).values_list("pk", Value(False), Value("launched"), _UNTIMED)
WORK = Prepared(_LIVE.union(_STORING_LATE, _TO_REMOVE[:REMOVALS_AT_ONCE], all=True))


class Supervisor(Dispatcher):
    """A dispatcher that also watches, stops and removes every worker's containers, and starts what others have left."""

    watches = True

    def __init__(
        self, row: Engine, engine: base.Engine, claims: Claims, election: Election, on_end: Callable[[], None]
    ) -> None:
        self.workspace_manager = WorkspaceManager(row, engine.workspaces)
        super().__init__(row, engine, claims, on_end, election.fenced, self.workspace_manager)
        self._election = election
        self._watchers: dict[str, Watcher] = {}
        self._lost_dispatches = LostDispatches()
        self._reread_at = self._rested_at = 0.0
        self._has_containers = self._has_operations = False
        self._more_to_remove = self._sweep_due = False
        self._is_new = True

    def wake(self) -> None:
        """The database has new work for this engine."""
        self._inbox.put(self._reread_soon)

    def sweep(self) -> None:
        """Another worker has used a new scope, or may have left a container that no attempt claims."""
        self._inbox.put(self._request_sweep)

    def _open(self) -> None:
        self.workspace_manager.start()
        Sampler(self._row.pk, self._engine, lambda: self._has_containers, self._stopping).start()
        HealthChecker(self._row.pk, self._engine, lambda: self._has_operations, self._stopping).start()
        Prefetcher(self._row, self._engine, self.workspace_manager, self._stopping).start()
        RelayServer(self._row.pk, self._engine, self._stopping).start()
        for scope in self._row.scopes:
            self._watch(scope)

    def _close(self) -> None:
        self.stop()
        self.workspace_manager.stop()
        for watcher in self._watchers.values():
            watcher.stop()
        super()._close()

    def _turn(self) -> float:
        self._election.keep()
        if self._is_new:  # before any exit is seen
            with borrowed_connection():
                stop_jobs_with_cut_pipes(self._row.pk)
            self._is_new = False
        if self._sweep_due:
            self._sweep_all_scopes()
        if (began := time.monotonic()) >= self._reread_at:
            self._reread_at = began + min(REREAD_SECONDS, heartbeat_seconds())
            with borrowed_connection():
                self._reread()
            # Each start by another worker brings a wake-up. A rest makes rereads larger rather than more.
            self._rested_at = time.monotonic() + min(time.monotonic() - began, LONGEST_REST_SECONDS)
        next_due = super()._turn()
        if self._more_to_remove and self._work_queue.capacity_for_removals > REMOVALS_AT_ONCE // 2:
            self._reread_soon()
        if self._lost_dispatches.has_more and self._work_queue.has_idle_launch_threads and self._inbox.empty():
            self._reread_soon()
        return min(next_due, self._reread_at)

    def _reread(self) -> None:
        """Bring the work queue in line with the database."""
        rows = WORK.tuples(engine=self._row.pk)
        stop_requests = {pk: stop_requested for pk, stop_requested, kind, _ in rows if kind != "to remove"}
        timeouts = {pk: seconds for pk, _, _, seconds in rows}
        self._more_to_remove = len(rows) - len(stop_requests) == REMOVALS_AT_ONCE
        new = defaultdict[str, list[int]](list)
        for pk, _, kind, _ in rows:
            if pk not in self._work_queue:
                new[kind].append(pk)
        if to_load := new["launched"] + new["to remove"][: self._work_queue.capacity_for_removals]:
            assignments = load_assignments(to_load)
            for scope in {each.workload.scope for each in assignments}:
                inventory.record_scope(self._row, scope)
            self._accept(assignments)
        last_claimed = max((pk for pk, _, kind, _ in rows if kind in ("claimed", "launched")), default=0)
        self._catch_up(new["released"], new["never claimed"], last_claimed)
        for runner in self._work_queue.runners():
            attempt_id = runner.attempt.pk
            if runner.attempt.is_live and attempt_id not in stop_requests:
                self._work_queue.forget(attempt_id)
            elif stop_requests.get(attempt_id) and not runner.stop_requested:
                runner.stop_requested = True
                self._work_queue.nudge(attempt_id)
            elif runner.attempt.is_live and runner.note_job_timeout(timeouts[attempt_id]):
                self._work_queue.nudge(attempt_id)
        self._has_containers = bool(stop_requests)
        self._has_operations = any(isinstance(runner, OpRunner) for runner in self._work_queue.runners())

    def _catch_up(self, released: list[int], never_claimed: list[int], last_claimed: int) -> None:
        """Start what another worker gave up or died with, and what no message is going to bring."""
        now, is_idle = time.monotonic(), self._work_queue.has_idle_launch_threads
        lost = self._lost_dispatches.among(never_claimed, last_claimed, now, is_idle=is_idle)
        if due := released + (lost if subscriptions.is_followed() else never_claimed):
            self._claim_and_queue(due)
        if released or never_claimed:
            self._reread_at = min(self._reread_at, now + GRACE_SECONDS)

    def _accept(self, assignments: Sequence[Assignment], batch: Batch | None = None) -> None:
        for assignment in assignments:
            self._watch(assignment.workload.scope)
            self._has_containers |= assignment.attempt.is_live
            self._has_operations |= assignment.is_operation
        super()._accept(assignments, batch)

    def _wake_supervisor(self) -> None:
        if self._stopping.is_set():
            super()._wake_supervisor()  # its successor
        self._reread_soon()

    def _request_sweep(self) -> None:
        self._sweep_due = True
        self._inbox.put(None)

    def _sweep_all_scopes(self) -> None:
        self._sweep_due = False
        with borrowed_connection():
            self._row.refresh_from_db(fields=["scopes"])
        for watcher in self._watchers.values():
            watcher.sweep_soon()
        for scope in self._row.scopes:
            self._watch(scope)

    def _watch(self, scope: str) -> None:
        if scope in self._watchers or self._stopping.is_set():
            return
        self._watchers[scope] = Watcher(
            self._engine,
            scope,
            engine_id=self._row.pk,
            on_sighting=self._post(self._work_queue.sight),
            on_list=self._post(self._compare),
            has_work=lambda: self._has_containers,
        )

    def _compare(self, scope: str, sightings: Sequence[Sighting]) -> None:
        """Look up what the list shows otherwise than we know it, or does not show."""
        by_name = {sighting.name: sighting for sighting in sightings}
        for runner in self._work_queue.runners():
            attempt = runner.attempt
            if runner.workload.scope != scope or not attempt.is_live or attempt.state == AttemptState.ASSIGNED:
                continue
            if sighting := by_name.get(attempt.container_name):
                self._work_queue.sight(sighting)
            else:
                self._work_queue.nudge(attempt.pk)

    def _reread_soon(self) -> None:
        self._reread_at = min(self._reread_at, self._rested_at)
