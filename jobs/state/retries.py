"""The rule of retries and backoff, for a job's replicas and a flow's ops alike. It reads and writes no rows."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from jobs.models import Attempt, Job, Operation, Reason
from jobs.models.flow import Restart

# How often a replica or an op runs again after its start went unconfirmed or its container was lost.
MAX_INTERRUPTIONS = 5
MAX_BACKOFF_SECONDS = 3600
OP_BACKOFF_SECONDS, MAX_OP_BACKOFF_SECONDS = 1, 60


@dataclass(frozen=True, slots=True)
class Retry:
    """Another attempt, and what the replica or op has used up with it."""

    retries: int
    interruptions: int
    not_before: datetime | None = None
    memory_factor: float = 1


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    max_retries: float  # may be infinite
    backoff_seconds: float
    max_backoff_seconds: float
    on_exit_codes: Collection[int] = ()  # empty is any failure
    memory_factor: float = 1
    loss_is_interruption: bool = False
    after_success: bool = False
    only_own_exits: bool = False  # as with a container engine: never after a stop, nor a command that has not run

    @classmethod
    def of_job(cls, job: Job) -> Self:
        retry = job.retry or {}
        backoff_seconds = retry.get("backoff_seconds") or 0
        return cls(
            max_retries=retry.get("max_attempts", 1) - 1,
            backoff_seconds=backoff_seconds,
            max_backoff_seconds=max(backoff_seconds, MAX_BACKOFF_SECONDS),
            on_exit_codes=retry.get("on_exit_codes") or (),
            memory_factor=retry.get("memory_factor", 1),
            # A lost container may have done half its work, so it runs again only where the owner allows retries at all.
            loss_is_interruption=job.retry is not None,
        )

    @classmethod
    def of_operation(cls, operation: Operation) -> Self:
        always = operation.restart == Restart.ALWAYS
        tries = math.inf if always or operation.restart_tries is None else operation.restart_tries
        return cls(
            max_retries=0 if operation.restart == Restart.NO else tries,
            backoff_seconds=OP_BACKOFF_SECONDS,
            max_backoff_seconds=MAX_OP_BACKOFF_SECONDS,
            after_success=always,
            only_own_exits=True,
        )

    def retry_after(self, attempt: Attempt, retries: int, interruptions: int, now: datetime) -> Retry | None:
        """What follows an attempt that has ended, given what was used up before it. None if it was the last."""
        reason = attempt.reason_code
        if reason in (Reason.FORBIDDEN, Reason.OUTPUTS_NOT_STORED) or (self.only_own_exits and attempt.stop_reason):
            return None
        if attempt.attended_at:  # its client's input cannot be given again
            return None
        if reason in (Reason.PREEMPTED, Reason.RESTARTED):
            return Retry(retries, interruptions)
        if reason == Reason.START_UNCONFIRMED or (reason == Reason.LOST and self.loss_is_interruption):
            return Retry(retries, interruptions + 1) if interruptions < MAX_INTERRUPTIONS else None
        if retries >= self.max_retries or not self._covers(attempt):
            return None
        pause = min(self.backoff_seconds * 2 ** min(retries, 30), self.max_backoff_seconds)
        not_before = now + timedelta(seconds=pause) if pause else None
        return Retry(retries + 1, interruptions, not_before, self._memory_factor(attempt))

    def _covers(self, attempt: Attempt) -> bool:
        if self.only_own_exits and attempt.started_at is None:
            return False
        if attempt.reason_code in (None, Reason.INCOMPLETE_RESULTS):  # its command succeeded
            return self.after_success
        return not self.on_exit_codes or attempt.exit_code in self.on_exit_codes or self._memory_factor(attempt) > 1

    def _memory_factor(self, attempt: Attempt) -> float:
        return self.memory_factor if attempt.reason_code == Reason.OUT_OF_MEMORY else 1
