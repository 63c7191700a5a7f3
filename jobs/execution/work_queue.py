"""Decides when each attempt of an engine gets a thread. Only its dispatcher's own thread calls it."""

import heapq
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from queue import SimpleQueue
from threading import Event
from typing import Any

from jobs.execution import log_collector
from jobs.execution.attempt_runner import AttemptRunner
from jobs.execution.delays import FIRST_LOOK_SECONDS
from jobs.execution.election import LeaseLostError
from jobs.execution.engine_context import NeedsSupervisorError
from jobs.execution.masking_throttle import MaskingBusyError
from jobs.execution.reporter import StaleReportError
from jobs.models import AttemptState
from jobs.util.error_log import ThrottledErrorLog
from plugins.values import Phase, Sighting

logger = logging.getLogger(__name__)

# Each kind of work has threads of its own, so that a thousand starts delay no exit.
# One worker observes what several have started.
THREADS = {"launch": 8, "observe": 24, "logs": 4, "remove": 4}
REMOVALS_AT_ONCE = 200  # jobs can end faster than their containers go, so the rest wait in the database
RETRY_SECONDS = (0.5, 10.0)


class Batch:
    """Attempts that were claimed together. Another thread may wait until each has had its first turn."""

    def __init__(self, size: int) -> None:
        self.size = self._left = size
        self._done = Event()

    def count_one(self) -> None:
        self._left -= 1
        if not self._left:
            self._done.set()

    def wait(self) -> None:
        if self.size:
            self._done.wait()


@dataclass(slots=True, eq=False)
class Entry:
    runner: AttemptRunner
    advance_at: float = 0.0
    logs_at: float = math.inf
    log_pause: float = log_collector.POLL_SECONDS[0]
    retry_pause: float = RETRY_SECONDS[0]
    work: Future[Any] | None = None
    following: Future[bool] | None = None  # beside its work, on a thread that is not the queue's
    collecting: bool = False
    launching: bool = False
    seen_running: bool = False
    alarm_at: float = math.inf  # its one alarm that counts


class WorkQueue:
    """One attempt never has two of its threads at once."""

    def __init__(self, name: str, wake: Callable[[], None], *, watches: bool) -> None:
        """Unless it `watches`, it drops an attempt that is started, or whose start met an error."""
        self._wake, self._watches = wake, watches
        self._error_log = ThrottledErrorLog(logger, f"engine {name}")
        self._pools = {kind: ThreadPoolExecutor(size, f"{kind}-{name}") for kind, size in THREADS.items()}
        self._entries: dict[int, Entry] = {}
        self._by_container_name: dict[str, Entry] = {}
        self._awaiting_first_turn: dict[Entry, Batch] = {}
        self._removals: set[Entry] = set()
        self._finished: SimpleQueue[Entry] = SimpleQueue()
        self._followed: set[Entry] = set()
        self._finished_following: SimpleQueue[Entry] = SimpleQueue()
        self._alarms: list[tuple[float, int, Entry]] = []  # a heap, so that a turn costs the same however many run
        self._serial = count()

    def __contains__(self, attempt_id: int) -> bool:
        return attempt_id in self._entries

    @property
    def capacity_for_removals(self) -> int:
        return max(0, REMOVALS_AT_ONCE - len(self._removals))

    @property
    def has_idle_launch_threads(self) -> bool:
        return len(self._awaiting_first_turn) < THREADS["launch"]

    def add(self, runner: AttemptRunner, batch: Batch | None = None) -> None:
        entry, attempt = Entry(runner), runner.attempt
        if batch:
            self._awaiting_first_turn[entry] = batch
        if attempt.pk in self._entries:  # its claim had expired, and was taken again
            self._count_first_turn(entry)
            return
        self._entries[attempt.pk] = self._by_container_name[attempt.container_name] = entry
        if not attempt.is_live:
            self._removals.add(entry)
        self._set_alarm(entry)

    def runners(self) -> list[AttemptRunner]:
        return [entry.runner for entry in self._entries.values()]

    def launching(self) -> list[AttemptRunner]:
        """Those whose container is yet to be made, or is being started now."""
        return [
            entry.runner
            for entry in self._entries.values()
            if entry.runner.attempt.state == AttemptState.ASSIGNED or (entry.work and entry.launching)
        ]

    def busy(self) -> set[AttemptRunner]:
        return {entry.runner for entry in self._entries.values() if entry.work and not entry.work.done()}

    def nudge(self, attempt_id: int) -> None:
        if entry := self._entries.get(attempt_id):
            entry.advance_at = 0.0
            self._set_alarm(entry)

    def sight(self, sighting: Sighting) -> None:
        """Advance the attempt, unless the sighting only confirms what is known."""
        if not (entry := self._by_container_name.get(sighting.name)):
            return
        if sighting.phase == Phase.RUNNING:
            entry.seen_running = True  # weighed when no thread is at it: the one that starts it mostly knows already
        else:
            entry.advance_at = 0.0
        self._set_alarm(entry)

    def forget(self, attempt_id: int) -> None:
        """Drop an attempt that has ended elsewhere. A thread that is at it finds that out by itself."""
        entry = self._entries[attempt_id]
        if entry.work is None or entry.work.cancel():
            self._drop(entry)

    def run_due(self) -> tuple[float, list[AttemptRunner], bool]:
        """Hand out work. Return when more is due, the live attempts that were dropped, and whether any was stale."""
        now, dropped, any_stale = time.monotonic(), [], False
        for entry in (self._finished.get() for _ in range(self._finished.qsize())):
            if not (work := entry.work) or work.cancelled():
                continue
            if self._conclude(entry, work, now):
                self._set_alarm(entry)
                continue
            self._drop(entry)
            if entry.runner.attempt.is_live:
                dropped.append(entry.runner)
                any_stale |= isinstance(work.exception(), StaleReportError)
        for entry in (self._finished_following.get() for _ in range(self._finished_following.qsize())):
            self._conclude_following(entry, now)
        while self._alarms and self._alarms[0][0] <= now:
            rings_at, _, entry = heapq.heappop(self._alarms)
            if rings_at == entry.alarm_at:
                entry.alarm_at = math.inf
                self._begin(entry, now)
        return self._alarms[0][0] if self._alarms else math.inf, dropped, any_stale

    def close(self) -> None:
        """Work that has begun goes on."""
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
        for entry in self._entries.values():
            entry.runner.abandon_logs()
        for entry in list(self._awaiting_first_turn):
            self._count_first_turn(entry)

    def _set_alarm(self, entry: Entry) -> None:
        if entry.work:
            return  # it is set when the work has finished
        if entry.seen_running and entry.runner.attempt.state != AttemptState.RUNNING:
            entry.advance_at = min(entry.advance_at, time.monotonic() + FIRST_LOOK_SECONDS)
        entry.seen_running = False
        if (due := min(entry.advance_at, entry.logs_at)) < entry.alarm_at:
            entry.alarm_at = due
            heapq.heappush(self._alarms, (due, next(self._serial), entry))

    def _begin(self, entry: Entry, now: float) -> None:
        runner = entry.runner
        entry.collecting = entry.advance_at > now
        entry.launching = runner.attempt.state == AttemptState.ASSIGNED
        if entry.collecting and self._begin_following(entry):
            return
        if entry.collecting:
            entry.work = self._pools["logs"].submit(runner.collect_logs)
        else:
            entry.advance_at = math.inf
            kind = "launch" if entry.launching else "observe"
            entry.work = self._pools[kind if runner.attempt.is_live else "remove"].submit(runner.advance)
        entry.work.add_done_callback(lambda _: self._finish(entry))

    def _begin_following(self, entry: Entry) -> bool:
        if not (following := entry.runner.follow_logs()):
            return False

        def finish(_: object) -> None:
            self._finished_following.put(entry)
            self._wake()

        entry.following, entry.logs_at = following, math.inf
        self._followed.add(entry)
        self._set_alarm(entry)
        following.add_done_callback(finish)
        return True

    def _conclude_following(self, entry: Entry, now: float) -> None:
        following, entry.following = entry.following, None
        if entry not in self._followed or not following:
            return
        self._followed.remove(entry)
        error = following.exception()
        if isinstance(error, Exception) and not isinstance(error, StaleReportError):
            self._error_log.note(error, entry.runner.attempt.job_id)
        self._pause_logs(entry, now, had_output=not error and following.result())
        self._set_alarm(entry)

    def _pause_logs(self, entry: Entry, now: float, *, had_output: bool) -> None:
        polled = len(self._entries) - len(self._followed)
        entry.log_pause = log_collector.next_pause(entry.log_pause, polled, had_output=had_output)
        entry.logs_at = now + entry.log_pause

    def _finish(self, entry: Entry) -> None:
        """Runs on the thread that did the work."""
        self._finished.put(entry)
        self._wake()

    def _conclude(self, entry: Entry, work: Future[Any], now: float) -> bool:
        """Set the entry's next times. Return False if its runner has no more to do."""
        entry.work = None
        self._count_first_turn(entry)
        try:
            outcome = work.result()
        except LeaseLostError:
            raise
        except (StaleReportError, NeedsSupervisorError):
            return False
        except Exception as error:
            if not isinstance(error, MaskingBusyError):
                self._error_log.note(error, entry.runner.attempt.job_id)
            entry.retry_pause = min(2 * entry.retry_pause, RETRY_SECONDS[1])
            if entry.collecting:
                entry.logs_at = now + entry.retry_pause
            else:
                entry.advance_at = now + entry.retry_pause
            return self._watches

        entry.retry_pause = RETRY_SECONDS[0]
        attempt = entry.runner.attempt
        if not self._watches and attempt.state != AttemptState.ASSIGNED:
            return False
        if entry.collecting:
            self._pause_logs(entry, now, had_output=outcome)
        elif outcome is not None:
            entry.advance_at = min(entry.advance_at, now + outcome)
        if attempt.state == AttemptState.RUNNING and entry.logs_at == math.inf and not entry.following:
            entry.logs_at = now + entry.log_pause
        if attempt.is_to_remove and self.capacity_for_removals:
            self._removals.add(entry)
            entry.advance_at = 0.0
            return True
        return attempt.is_live or attempt.is_storing

    def _count_first_turn(self, entry: Entry) -> None:
        if batch := self._awaiting_first_turn.pop(entry, None):
            batch.count_one()

    def _drop(self, entry: Entry) -> None:
        entry.alarm_at = math.inf
        self._count_first_turn(entry)
        self._removals.discard(entry)
        self._followed.discard(entry)
        entry.runner.abandon_logs()
        del self._entries[entry.runner.attempt.pk], self._by_container_name[entry.runner.attempt.container_name]
