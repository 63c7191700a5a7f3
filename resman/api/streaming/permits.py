"""Checks that the holders of open streams may still read their jobs: once for each token, not for each stream."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from django.http import HttpRequest

from jobs import access
from resman.api.authentication import require_caller
from resman.api.streaming.threads import DatabaseThreads

RECHECK_SECONDS = 30


@dataclass(eq=False, slots=True)
class Permit:
    job_id: int
    wake: Callable[[], None]
    in_doubt: bool = False  # the stream must pass a check of its own before it sends more


class Permits:
    """Use it from one event loop."""

    def __init__(self, threads: DatabaseThreads) -> None:
        self._threads = threads
        self._by_token: dict[str, tuple[set[Permit], asyncio.Task[None]]] = {}

    @contextmanager
    def hold(self, request: HttpRequest, job_id: int, wake: Callable[[], None]) -> Iterator[Permit]:
        """For a request that has just passed its check. `wake` is called when the permit comes into doubt."""
        token, permit = request.headers["Authorization"], Permit(job_id, wake)
        if token not in self._by_token:
            permits: set[Permit] = set()
            self._by_token[token] = permits, asyncio.create_task(self._keep_checking(request, permits))
        permits, checking = self._by_token[token]
        permits.add(permit)
        try:
            yield permit
        finally:
            permits.remove(permit)
            if not permits:
                del self._by_token[token]
                checking.cancel()

    async def _keep_checking(self, request: HttpRequest, permits: set[Permit]) -> None:
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            try:
                readable = await self._threads.run(partial(_readable, request, {each.job_id for each in permits}))
            except Exception:  # each stream meets the cause in its own check, and reports it
                readable = set()
            for permit in permits:
                if permit.job_id not in readable:
                    permit.in_doubt = True
                    permit.wake()


def _readable(request: HttpRequest, job_ids: Collection[int]) -> set[int]:
    caller = require_caller(request, access.Ability.READ_JOBS)
    return set(access.visible_jobs(caller).filter(pk__in=job_ids).values_list("pk", flat=True))
