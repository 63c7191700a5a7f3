"""Gathers the writes that arrive during a commit, and commits them together. So batches grow with the load."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from django.db import connection

from jobs.rollouts import batches
from jobs.rollouts.batches import Change, Result
from jobs.workspaces.files import UnavailableError
from resman.api.rollouts.bodies import MAX_BODY_BYTES
from resman.api.rollouts.routing import Call

LEAST_WEIGHT = 16 * 1024  # what a request counts as, however small its body
BATCH_BYTES = MAX_BODY_BYTES
WAITING_BYTES = 4 * MAX_BODY_BYTES


@dataclass(frozen=True, slots=True)
class Write:
    change: Change[Any]
    weight: int
    outcome: asyncio.Future[Any]


class Committer:
    """Stores take turns on its one thread, which no search can hold up. Use it from one event loop."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "committer")
        self._gathered: dict[int, deque[Write]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting_bytes = 0

    async def commit(self, call: Call, change: Change[Result]) -> Result:
        """Returns once the change is durable."""
        weight = max(len(call.body), LEAST_WEIGHT)
        if self._waiting_bytes + weight > WAITING_BYTES:
            raise UnavailableError("Too many writes are waiting for the database. Try again.")
        if call.store_id not in self._gathered:
            self._gathered[call.store_id] = deque()
            task = asyncio.create_task(self._drain(call.store_id), context=Context())  # it is no one request's
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        write = Write(change, weight, asyncio.get_running_loop().create_future())
        self._gathered[call.store_id].append(write)
        self._waiting_bytes += weight
        if isinstance(outcome := await write.outcome, Exception):
            raise outcome
        return outcome

    async def _drain(self, store_id: int) -> None:
        loop = asyncio.get_running_loop()
        try:
            while batch := _take_batch(self._gathered[store_id]):
                changes = [write.change for write in batch]
                try:
                    outcomes = await loop.run_in_executor(self._thread, self._commit_batch, store_id, changes)
                except Exception as error:
                    outcomes = [error] * len(batch)
                for write, outcome in zip(batch, outcomes, strict=True):
                    self._waiting_bytes -= write.weight
                    if not write.outcome.cancelled():
                        write.outcome.set_result(outcome)
        finally:
            del self._gathered[store_id]

    def _commit_batch(self, store_id: int, changes: list[Change[Any]]) -> list[Any]:
        keep_connection = False
        try:
            outcomes = batches.commit(store_id, changes)
            # Taking one from the pool costs as much as a statement, so a sound one stays for a batch that is waiting.
            keep_connection = bool(self._gathered.get(store_id)) and not connection.errors_occurred
            return outcomes
        finally:
            if not keep_connection:
                connection.close()


def _take_batch(gathered: deque[Write]) -> list[Write]:
    batch, weight = [], 0
    while gathered and weight < BATCH_BYTES:
        batch.append(gathered.popleft())
        weight += batch[-1].weight
    return batch
