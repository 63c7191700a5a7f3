"""Reading rollouts, attempts, spans and workers, one at a time or in lists, and a store's statistics."""

import time
from functools import partial

from starlette.responses import Response

from jobs.models import Rollout
from jobs.rollouts import documents, reading
from jobs.rollouts.errors import UnknownError
from jobs.rollouts.watchdog import settle_overdue
from resman.api.rollouts import lists, rendering
from resman.api.rollouts.routing import Call, Needs, Operation
from resman.api.rollouts.searches import AttemptSearch, RolloutSearch, SpanSearch, WorkerSearch
from resman.api.streaming.threads import DatabaseThreads


class Reads:
    """Overdue attempts are settled first, so that the first read after a deadline shows the verdict."""

    def __init__(self, threads: DatabaseThreads) -> None:
        self._threads = threads
        self._started_at = time.monotonic()

    def operations(self) -> list[Operation]:
        listings = {
            "/v1/agl/rollouts": self._rollouts,
            "/v1/agl/rollouts/{rollout_id}/attempts": self._attempts,
            "/v1/agl/spans": self._spans,
            "/v1/agl/workers": self._workers,
        }
        others = {
            "/v1/agl/rollouts/{rollout_id}": self._rollout,
            "/v1/agl/rollouts/{rollout_id}/attempts/latest": self._latest_attempt,
            "/v1/agl/workers/{worker_id}": self._worker,
            "/v1/agl/statistics": self._statistics,
        }
        return [
            *(Operation("GET", path, Needs.READING, handle) for path, handle in (listings | others).items()),
            *(Operation("POST", f"{path}/search", Needs.READING, handle) for path, handle in listings.items()),
        ]

    async def _rollouts(self, call: Call) -> Response:
        search = RolloutSearch.read(call)
        await self._settle(call)
        source = reading.rollouts(call.store_id, by_id=search.is_by_id)
        return await lists.page(self._threads, search, source, _with_attempt)

    async def _attempts(self, call: Call) -> Response:
        search, rollout_id = AttemptSearch.read(call), call.path["rollout_id"]
        await self._settle(call)
        source = reading.attempts(call.store_id, rollout_id)
        return await lists.page(self._threads, search, source, lambda row: rendering.attempt(row, rollout_id))

    async def _spans(self, call: Call) -> Response:
        search = SpanSearch.read(call)  # no verdict changes a span
        source = reading.spans(call.store_id, search.rollout_id, search.attempt_id)
        return await lists.page(self._threads, search, source, rendering.span)

    async def _workers(self, call: Call) -> Response:
        search = WorkerSearch.read(call)
        await self._settle(call)
        return await lists.page(self._threads, search, reading.workers(call.store_id), rendering.worker)

    async def _rollout(self, call: Call) -> Response:
        if (rollout := await self._find_rollout(call)) is None:
            raise UnknownError("There is no such rollout.")
        return rendering.reply(_with_attempt(rollout))

    async def _latest_attempt(self, call: Call) -> Response:
        rollout = await self._find_rollout(call)
        latest = reading.latest_attempt(rollout) if rollout else None
        return rendering.reply(rendering.attempt(latest, call.path["rollout_id"]) if latest else rendering.NULL)

    async def _worker(self, call: Call) -> Response:
        await self._settle(call)
        worker = await self._threads.run(partial(reading.worker, call.store_id, call.path["worker_id"]))
        return rendering.reply(rendering.worker(worker) if worker else rendering.NULL)

    async def _statistics(self, call: Call) -> Response:
        totals = await self._threads.run(partial(reading.totals, call.store_id))
        uptime = time.monotonic() - self._started_at
        return rendering.reply(documents.dump({"name": "resman", **totals, "uptime": uptime}))

    async def _find_rollout(self, call: Call) -> Rollout | None:
        await self._settle(call)
        return await self._threads.run(partial(reading.rollout, call.store_id, call.path["rollout_id"]))

    async def _settle(self, call: Call) -> None:
        await self._threads.run(partial(settle_overdue, call.store_id))


def _with_attempt(rollout: Rollout) -> str:
    return rendering.rollout(rollout, reading.latest_attempt(rollout))
