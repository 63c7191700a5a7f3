"""What one elected worker does by the clock, in its own threads: short checks that change jobs' states within seconds.

They are too frequent for a Celery message each. Slower and rarer work is a background task, in `tasks.py`.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Event, Thread

from django.contrib.auth.models import User
from django.db import Error as DatabaseError
from django.db.models import QuerySet, Value

from jobs import schedules, state
from jobs.database_copies import status
from jobs.db.prepared import Prepared
from jobs.db.transactions import borrowed_connection
from jobs.execution.election import Election, LeaseLostError
from jobs.fleet.benchmark_runs import run_benchmarks
from jobs.fleet.lost_hosts import sweep
from jobs.fleet.reservations import settle_reservations
from jobs.hosts.liveness import heartbeat_seconds
from jobs.inactive_users import end_work_of_inactive_users
from jobs.models import Benchmark, Reservation, Rollout, Runner, RunnerPool
from jobs.rollouts.pools.scaler import scale_pools
from jobs.rollouts.watchdog import settle_every_store
from jobs.scheduling import candidates
from jobs.state import BUDGETED_ALLOCATIONS, fail_unreserved_jobs, stop_jobs_over_budget
from jobs.state.admission import admit_waiting_jobs
from jobs.state.timeout_warnings import TO_WARN, warn_of_timeouts
from jobs.util.error_log import ThrottledErrorLog
from jobs.util.loop import Loop

logger = logging.getLogger(__name__)

TICK_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class PeriodicTask:
    work: Callable[[], object]
    every_seconds: float
    only_with: tuple[QuerySet, ...]  # it has nothing to do while these are all empty


PERIODIC_TASKS: list[PeriodicTask] = [
    PeriodicTask(fail_unreserved_jobs, every_seconds=5, only_with=(Reservation.objects.all(),)),
    PeriodicTask(end_work_of_inactive_users, every_seconds=2, only_with=(User.objects.filter(is_active=False),)),
    PeriodicTask(state.stop_unattended_jobs, every_seconds=2, only_with=(state.INTERACTIVE_JOBS,)),
    PeriodicTask(run_benchmarks, every_seconds=5, only_with=(Benchmark.objects.all(),)),
    PeriodicTask(settle_reservations, every_seconds=5, only_with=(Reservation.objects.all(),)),
    PeriodicTask(settle_every_store, every_seconds=1.5, only_with=(Rollout.objects.all(),)),
    PeriodicTask(scale_pools, every_seconds=0.5, only_with=(RunnerPool.objects.all(), Runner.objects.all())),
    PeriodicTask(stop_jobs_over_budget, every_seconds=0.5, only_with=(BUDGETED_ALLOCATIONS,)),
    PeriodicTask(warn_of_timeouts, every_seconds=0.5, only_with=(TO_WARN,)),
    PeriodicTask(schedules.fire_due, every_seconds=0.5, only_with=(schedules.DUE,)),
]
_PROBES = [rows.values_list(Value(index))[:1] for index, task in enumerate(PERIODIC_TASKS) for rows in task.only_with]
WITH_WORK = Prepared(_PROBES[0].union(*_PROBES[1:], all=True))  # the tasks' indexes


class PeriodicTasks:
    """Each has a thread, so that none holds up the leader's tick, and is safe to run twice at once."""

    def __init__(self) -> None:
        self._error_log = {task: ThrottledErrorLog(logger, task.work.__name__) for task in PERIODIC_TASKS}
        self._due_at = dict.fromkeys(PERIODIC_TASKS, 0.0)

    def begin_due(self) -> None:
        with_work = {PERIODIC_TASKS[index] for (index,) in WITH_WORK.tuples()}
        for task, due_at in self._due_at.items():
            if time.monotonic() >= due_at and task in with_work:
                self._due_at[task] = float("inf")
                Thread(target=self._do, args=[task], name=task.work.__name__, daemon=True).start()

    def _do(self, task: PeriodicTask) -> None:
        try:
            with borrowed_connection():
                task.work()
        except Exception as error:
            self._error_log[task].note(error)
        self._due_at[task] = time.monotonic() + task.every_seconds


class Leader(Loop):
    def __init__(self, worker: str, stopping: Event) -> None:
        error_log = ThrottledErrorLog(logger, "timers")
        super().__init__(
            "leader", self._lead, error_log, every=TICK_SECONDS, stopping=stopping, wait_first=True, last=self._resign
        )
        self.is_leading = False
        self._election = Election("timers", worker)
        self._awake_since = time.monotonic()
        self._sweep_at = 0.0
        self._periodic = PeriodicTasks()

    def _resign(self) -> None:
        with suppress(DatabaseError):  # then the lease lapses by itself
            self._election.resign()

    def _lead(self) -> None:
        try:
            with borrowed_connection():
                is_paused = status.is_paused()
            if is_paused:
                self._awake_since = time.monotonic()
            self.is_leading = not is_paused and self._election.win()
            if self.is_leading:
                self._tick()
        except LeaseLostError:
            self.is_leading, self._awake_since = False, time.monotonic()
            logger.info("Another worker has taken over the timers")
        except Exception:
            self._awake_since = time.monotonic()
            raise

    def _tick(self) -> None:
        with borrowed_connection():
            state.end_backoffs()
            if candidates.any_waiting():
                admit_waiting_jobs()
            self._periodic.begin_due()
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + heartbeat_seconds()
            with self._election.fenced():
                sweep(awake_seconds=time.monotonic() - self._awake_since)
