"""The one thread that follows all of an executor's jobs."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from resman.client.client import Client
from resman.client.errors import ApiError, NotFoundError, UnreachableError
from resman.client.executor.batch import Batch
from resman.client.waiting import JobProgress

logger = logging.getLogger(__name__)

POLL_SECONDS = 1  # the longest until a new job, or the end of one replica among many, is noticed


class Watcher:
    """Its thread runs only while a job is live. It is no daemon, so a program ends only after its calls."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed = threading.Condition()
        self._batches: dict[int, Batch] = {}
        self._is_running = self._is_closed = False
        self._submissions = 0

    def check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    @contextmanager
    def submitting(self) -> Iterator[None]:
        """Around the making of a batch and its `add`. Many threads may be inside at once."""
        with self._changed:
            self.check_open()
            self._submissions += 1
        try:
            yield
        finally:
            with self._changed:
                self._submissions -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Take no more submissions, and wait for those that are under way."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._submissions)

    def add(self, batch: Batch) -> None:
        with self._changed:
            self._batches[batch.job_id] = batch
            if not self._is_running:
                threading.Thread(target=self._run, name="resman-executor", daemon=False).start()
                self._is_running = True

    def batches(self) -> list[Batch]:
        with self._changed:
            return list(self._batches.values())

    def join(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_running)

    def _run(self) -> None:
        while batches := self._batches_or_stop():
            try:
                found = self._client.progress([batch.job_id for batch in batches], POLL_SECONDS)
            except Exception as error:
                self._take_error(error, batches)
            else:
                for batch in batches:
                    self._advance(batch, found.get(batch.job_id))

    def _batches_or_stop(self) -> list[Batch]:
        with self._changed:
            self._is_running = bool(self._batches)
            self._changed.notify_all()
            return list(self._batches.values())

    def _advance(self, batch: Batch, progress: JobProgress | None) -> None:
        try:
            if progress is None:
                raise NotFoundError(f"There is no job {batch.job_id} any more.")
            batch.advance(progress)
        except BaseException as error:  # even a `SystemExit` from a callback, or the other futures would hang
            self._take_error(error, [batch])
        else:
            if progress.ended:
                self._forget(batch)

    def _take_error(self, error: BaseException, batches: list[Batch]) -> None:
        """Jobs go on through an outage, however long, and so do the futures that someone waits for.

        A cancel is sent after it, but does not keep a shutdown or the program's end waiting.
        """
        is_outage = isinstance(error, UnreachableError) or (
            isinstance(error, ApiError) and error.status in (429, 502, 503, 504)
        )
        can_wait = is_outage and not self._is_closed and threading.main_thread().is_alive()
        for batch in batches:
            if not is_outage:
                batch.fail(error)
            if batch.is_awaited or (batch.has_unsent_cancel and can_wait):
                continue
            if batch.has_unsent_cancel:
                logger.warning("Job %s could not be cancelled, and may still run: %s", batch.job_id, error)
            self._forget(batch)
        if is_outage:
            logger.warning("The executor will ask resman again: %s", error)
            time.sleep(POLL_SECONDS)

    def _forget(self, batch: Batch) -> None:
        with self._changed:
            del self._batches[batch.job_id]
