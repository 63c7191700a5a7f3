"""Takes an attempt from started to ended, by what its container shows."""

import time
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property

from jobs.execution import delays
from jobs.execution.assignments import Assignment
from jobs.execution.containers import failed, judge
from jobs.execution.election import LeaseLostError
from jobs.execution.engine_context import EngineContext
from jobs.execution.result_reader import read_result
from jobs.execution.runner_base import RunnerBase, seconds_since
from jobs.models import AttemptState, Reason, Result
from jobs.state import Ended, Progressed, Stopping, TimedOut
from plugins.values import ContainerState, Failure, Phase


class Observing(RunnerBase):
    def __init__(self, assignment: Assignment, context: EngineContext) -> None:
        super().__init__(assignment, context)
        self.stop_requested = False
        self._doubted_since: float | None = None
        self._kill_at: float | None = None
        self._report_due_at: float | None = None

    def collect_logs(self, *, to_the_end: bool = False) -> bool:
        """Return whether there was new output."""
        return not self.attempt.is_storing and self._collector.collect(self.attempt, to_the_end=to_the_end)

    def follow_logs(self) -> Future[bool] | None:
        """None if they must be polled instead. The runner may be advanced while they are followed."""
        return None if self.attempt.is_storing else self._collector.follow(self.attempt)

    def abandon_logs(self) -> None:
        self._collector.abandon()

    def _observe(self) -> float | None:
        container = self._engine.inspect(self.attempt.container_id)
        if container is None or container.phase == Phase.ENDED or self._has_forgotten_its_start(container):
            self._collector.end_following()
        if container is None:
            self._lose()
            return None
        if self._runtime_pull and not self._runtime_pull.follow(container):
            self._runtime_pull = None
        self._pin(container.registry_digest)  # before its start is stored, which lets the other replicas go on
        if container.phase != Phase.ENDED and self._has_forgotten_its_start(container):
            self._collector.collect(self.attempt, to_the_end=True)
            self._discard(failed(self.attempt, Failure.LOST, "its runtime forgot that it had started", removed=True))
        elif container.phase == Phase.ENDED:
            seen_at = time.monotonic()
            result = None if container.exit_code is None else self._result
            if not self._read_log_to_its_end(seen_at):
                return 0.0
            ending = replace(judge(self.attempt, container), result=result)
            # With no exit of its own, make sure that nothing of it runs, now or later.
            if container.exit_code is None or ending.reason == Reason.LOST:
                self._discard(replace(ending, removed=True))
            else:
                self._report(ending)
        elif container.phase == Phase.RUNNING:
            if self.attempt.running_since is None:
                self._report(Progressed(self.attempt, container, running_since=self._started_at))
            return self._stop() if self.stop_requested else self._mind_timeout()
        elif container.phase == Phase.CREATED:
            return self._doubt_start()
        else:
            return self._await_start(container)
        return None

    @cached_property
    def _result(self) -> Result | None:
        """Read it before the log, as a runtime may drop a container whose log was read to its end."""
        if self._assignment.is_operation:
            return None
        return read_result(self._engine, self.attempt, self.workload, self._collector.secrets)

    def _read_log_to_its_end(self, seen_at: float) -> bool:
        """Return False if the container went while it waited for its turn: then its log would only seem to be empty."""
        with self._context.final_log_turns:
            if time.monotonic() - seen_at > delays.LONG_WAIT_SECONDS and not self._engine.inspect(
                self.attempt.container_id
            ):
                return False
            self.collect_logs(to_the_end=True)
        self._has_read_log = True
        return True

    def _has_forgotten_its_start(self, container: ContainerState) -> bool:
        """As after a power cut. The command may have run."""
        if self.attempt.state == AttemptState.RUNNING:
            return container.phase != Phase.RUNNING
        return container.phase == Phase.CREATED and self._start_confirmed

    def _doubt_start(self) -> float | None:
        """Someone may be about to start it, so starting it here could run it twice. It gets a new attempt instead."""
        self._doubted_since = self._doubted_since or time.monotonic()
        if (patience := self._doubted_since + delays.LATE_START_SECONDS - time.monotonic()) > 0:
            return patience
        self._discard(Ended(self.attempt, Reason.START_UNCONFIRMED, "was interrupted as it started", removed=True))
        return None

    def _await_start(self, container: ContainerState) -> float | None:
        self._started_at = None
        waited = seconds_since(self.attempt.launched_at or self.attempt.created_at)
        if self.stop_requested or waited >= self._start_deadline:
            if self._runtime_pull and self._runtime_pull.awaits_answer:
                return delays.PULL_LOOK_SECONDS
            is_unreported = False
            if self.stop_requested and container.host and not container.failure:
                # A node reports a start seconds after it, and serves no log until then. A message says it is stuck.
                self._report_due_at = self._report_due_at or time.monotonic() + delays.LATE_REPORT_SECONDS
                is_unreported = not container.message
                if is_unreported and (patience := self._report_due_at - time.monotonic()) > 0:
                    return min(patience, self._stop())
                self._collector.collect(self.attempt, to_the_end=True)
            cause = f"{container.message or 'the runtime gave no reason'} (after waiting {waited:.0f} s)"
            ending = failed(self.attempt, container.failure or Failure.START_FAILED, cause, removed=True)
            self._discard(replace(ending, may_have_printed=is_unreported))
            return None
        is_guarded = self._start_confirmed and not self._is_pinned
        if is_guarded and self._guard.is_overtaken(self._launched_assignment(), container):
            words = "was replaced, as its image has been pulled with a login since"
            self._discard(Ended(self.attempt, Reason.START_UNCONFIRMED, words, removed=True))
            return None
        if container.host and not self.attempt.host_confirmed:
            placed = ContainerState(id=container.id, phase=Phase.STARTING, host=container.host)
            self._report(Progressed(self.attempt, placed, waits_for=self.attempt.message))
        self._note_wait(container.message)
        is_about_a_pull = self._runtime_pull or container.failure == Failure.IMAGE_PULL
        return min(
            delays.PULL_LOOK_SECONDS if is_about_a_pull else delays.LOOK_AGAIN_SECONDS, self._start_deadline - waited
        )

    def note_job_timeout(self, seconds: int | None) -> bool:
        """Return whether that moves its deadline. An op has a timeout of its own."""
        if self._assignment.is_operation or seconds == self._timeout_seconds:
            return False
        self._timeout_seconds = seconds
        return True

    def _mind_timeout(self) -> float | None:
        timeout, since = self._timeout_seconds, self.attempt.running_since
        if timeout is None or since is None:
            return None
        if (left := timeout - seconds_since(since)) > 0:
            return left
        self._report(TimedOut(self.attempt, timeout))
        if not self.attempt.stop_sent:
            return delays.LOOK_AGAIN_SECONDS  # its timeout has just been changed, which the supervisor is about to read
        self.stop_requested = True
        return self._stop()

    def _stop(self) -> float:
        """SIGTERM, the grace period, then SIGKILL. A worker that takes over begins the period again."""
        if not self.attempt.stop_sent:  # stored first, so that no worker takes the exit for the command's own
            self._report(Stopping(self.attempt))
        if self._kill_at is None:
            self._engine.stop(self.attempt.container_id, force=False)
            self._kill_at = time.monotonic() + self.workload.stop_grace_seconds
        if (grace_left := self._kill_at - time.monotonic()) > 0:
            return grace_left
        self._engine.stop(self.attempt.container_id, force=True)
        return 1.0

    def _lose(self) -> None:
        if self._engine.describe().identity != self._context.identity:
            raise LeaseLostError("another engine answers at this address")
        self._collector.collect(self.attempt, to_the_end=True)
        self._report(failed(self.attempt, Failure.LOST, "its container was removed", removed=True))
