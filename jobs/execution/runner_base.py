"""What launching an attempt and observing it share: its state, its image, and how it reports."""

from concurrent.futures import Future
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from django.conf import settings
from django.utils import timezone

from jobs.execution import image_pins
from jobs.execution.assignments import Assignment
from jobs.execution.engine_context import EngineContext
from jobs.execution.image_guard import ImageGuard, RuntimePull
from jobs.execution.log_collector import LogCollector
from jobs.state import Ended, Progressed, Report
from plugins.values import PullPolicy

Outcome = TypeVar("Outcome")


class RunnerBase:
    def __init__(self, assignment: Assignment, context: EngineContext) -> None:
        self.attempt = assignment.attempt
        self.workload = assignment.workload
        self._assignment = assignment
        self._timeout_seconds = assignment.timeout_seconds
        self._context = context
        self._engine = context.engine
        self._guard = ImageGuard()
        self._is_pinned = bool(self.attempt.handover and self.attempt.handover["is_pinned"])
        self._collector = LogCollector(context.engine, assignment)
        self._has_read_log = False
        self._start_confirmed = self.attempt.handover is not None
        self._started_at: datetime | None = None  # by this worker's clock, if its start took effect at once
        self._pull: Future[None] | None = None

    @cached_property
    def _runtime_pull(self) -> RuntimePull | None:
        return None if self.attempt.running_since else RuntimePull.of(self._launched_assignment())

    def _launched_assignment(self) -> Assignment:
        """With the workload that its container was made from."""
        if not (handover := self.attempt.handover):
            return self._assignment
        workload = replace(self._assignment.workload, pull_policy=PullPolicy(handover["pull_policy"]))
        return replace(self._assignment, workload=workload)

    def _pin(self, digest: str) -> None:
        if digest and image_pins.is_unpinned(self.workload):
            self._use_image(image_pins.pin(self.attempt, self.workload, digest))

    def _use_image(self, pinned_image: str) -> None:
        if (workload := image_pins.pinned(self.workload, pinned_image)) is not self.workload:
            self.workload, self._pull = workload, None  # what was pulled may be another digest
            self._assignment, self._is_pinned = replace(self._assignment, workload=workload), True

    def _awaiting(self, work: Future[Outcome]) -> Future[Outcome]:
        """Have the attempt advanced when the work is done."""
        attempt_id, nudge = self.attempt.pk, self._context.nudge
        work.add_done_callback(lambda _: nudge(attempt_id))
        return work

    def _discard(self, ending: Ended) -> None:
        """End an attempt once it is sure that its container cannot run."""
        self._engine.remove(self.attempt.container_id)
        self._report(ending)

    def _note_wait(self, words: str) -> None:
        words = self._collector.secrets.masked_words(self.attempt, words)
        if words and words != self.attempt.message:
            self._report(Progressed(self.attempt, waits_for=words))

    def _report(self, report: Report) -> None:
        if isinstance(report, Ended):
            message = self._collector.secrets.masked_words(self.attempt, report.message)
            report = replace(report, message=message, has_read_log=self._has_read_log, can_store=True)
        self.attempt = self._context.reporter.report(report)
        if self.attempt.is_storing and not isinstance(report, Progressed):
            self._context.nudge(self.attempt.pk)

    @property
    def _start_deadline(self) -> int:
        return self.workload.start_deadline_seconds or settings.RESMAN_START_DEADLINE_SECONDS


def seconds_since(moment: datetime) -> float:
    return (timezone.now() - moment).total_seconds()
