"""Commits the reports of many threads together."""

from concurrent.futures import Future
from queue import SimpleQueue
from threading import Lock

from jobs import state
from jobs.execution.election import Election
from jobs.models import Attempt


class OutdatedError(Exception):
    """The stored attempt is no longer as this worker knew it."""


class Reporter:
    """Whoever gets the lock commits all reports that have gathered meanwhile, so batches grow with the load."""

    def __init__(self, election: Election) -> None:
        self._election = election
        self._gathered: SimpleQueue[tuple[state.Report, Future[Attempt | None]]] = SimpleQueue()
        self._committing = Lock()

    def report(self, report: state.Report) -> Attempt:
        """Return the attempt as stored, once the report is committed."""
        outcome: Future[Attempt | None] = Future()
        self._gathered.put((report, outcome))
        with self._committing:
            if not outcome.done():
                self._commit_gathered()
        if (stored := outcome.result()) is None:
            raise OutdatedError(report.attempt.container_name)
        return stored

    def _commit_gathered(self) -> None:
        batch = [self._gathered.get() for _ in range(self._gathered.qsize())]
        try:
            with self._election.fenced():
                results = state.apply_reports([report for report, _ in batch])
        except Exception as error:
            for _, outcome in batch:
                outcome.set_exception(error)
        else:
            for (_, outcome), result in zip(batch, results, strict=True):
                outcome.set_result(result)
