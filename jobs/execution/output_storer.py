"""Stores outputs in threads of their own, so that a long copy holds up no other attempt."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event

from jobs.execution.lane import Lane
from jobs.outputs import storing
from jobs.storage import StorageAwayError
from plugins.errors import UnreachableError
from plugins.workspaces import Workspaces

# A copy begins as a small one, and begins again as a large one if it proves to be. So no small one waits for long.
SMALL_BYTES = 2 * 1024**2
SMALL_AT_ONCE = 4  # of one engine
LARGE_AT_ONCE = 4  # of one worker, since each holds some blobs in memory
LARGE_OF_ONE_OWNER = 2  # a copy may take hours, for which no one else should wait
STORAGE_PAUSE_SECONDS = 1.0

LARGE = Lane("large-outputs", LARGE_AT_ONCE, LARGE_OF_ONE_OWNER)


class _NotSmallError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Order:
    attempt_id: int
    owner: str
    outcome: Future[None] = field(default_factory=Future)


class OutputStorer:
    """It keeps nothing that matters: what is left to store is in the database."""

    def __init__(self, workspaces: Workspaces | None, stopping: Event) -> None:
        self._workspaces, self._stopping = workspaces, stopping
        self._small = Lane("small-outputs", SMALL_AT_ONCE, SMALL_AT_ONCE)
        self._storage_away: tuple[float, str] = (0.0, "")  # until when it is not tried again, and why

    def begin(self, attempt_id: int, owner: str) -> Future[None]:
        """It is done once each output is stored or has failed for good. After an exception, begin again."""
        order = _Order(attempt_id, owner)
        self._small.add(owner, partial(self._store, order, SMALL_BYTES))
        return order.outcome

    def _store(self, order: _Order, most_bytes: float) -> None:
        try:
            self._check_may_go_on()
            with suppress(_NotSmallError):
                self._try(order, most_bytes)
                order.outcome.set_result(None)
                return
            LARGE.add(order.owner, partial(self._store, order, float("inf")))
        except Exception as error:
            order.outcome.set_exception(error)

    def _try(self, order: _Order, most_bytes: float) -> None:
        try:
            storing.store_outputs(order.attempt_id, self._workspaces, partial(self._watched, most_bytes))
        except StorageAwayError as error:
            self._storage_away = (time.monotonic() + STORAGE_PAUSE_SECONDS, str(error))
            raise

    def _check_may_go_on(self) -> None:
        """While storage is away, one attempt at a time finds that out, and the others spare the runtime."""
        self._check_not_stopping()
        until, why = self._storage_away
        if time.monotonic() < until:
            raise StorageAwayError(why)

    def _check_not_stopping(self) -> None:
        if self._stopping.is_set():
            raise UnreachableError("its worker is stopping")

    def _watched(self, most_bytes: float, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._check_not_stopping()
            if (most_bytes := most_bytes - len(block)) < 0:
                raise _NotSmallError
            yield block
