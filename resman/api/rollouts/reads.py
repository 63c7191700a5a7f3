"""Reading rollouts, attempts, spans and workers, one at a time or in lists, and a store's statistics."""

import time
from collections.abc import Callable
from functools import partial

from django.db.models import Q
from starlette.responses import Response

from jobs.models import Rollout
from jobs.rollouts import documents, reading
from jobs.rollouts.errors import UnknownError
from jobs.rollouts.watchdog import settle_overdue
from resman.api.rollouts import rendering
from resman.api.rollouts.replies import Replies
from resman.api.rollouts.routing import Call, Needs, Operation
from resman.api.rollouts.searches import AttemptSearch, RolloutSearch, SpanSearch, WorkerSearch
from resman.api.streaming.threads import DatabaseThreads


class Reads:
    """Overdue attempts are settled first, so that the first read after a deadline shows the verdict."""

    def __init__(self, threads: DatabaseThreads, replies: Replies) -> None:
        self._threads, self._replies = threads, replies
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
        return await self._replies.page(search, source, _with_attempt)

    async def _attempts(self, call: Call) -> Response:
        search, rollout_id = AttemptSearch.read(call), call.path["rollout_id"]
        await self._settle(call)
        source = reading.attempts(call.store_id, rollout_id)
        return await self._replies.page(search, source, lambda row: rendering.attempt(row, rollout_id))

    async def _spans(self, call: Call) -> Response:
        search = SpanSearch.read(call)  # no verdict changes a span
        source = reading.spans(call.store_id, search.rollout_id, search.attempt_id)
        return await self._replies.page(search, source, rendering.span)

    async def _workers(self, call: Call) -> Response:
        search = WorkerSearch.read(call)
        await self._settle(call)
        return await self._replies.page(search, reading.workers(call.store_id), rendering.worker)

    async def _rollout(self, call: Call) -> Response:
        if (reply := await self._of_rollout(call, _with_attempt)) is None:
            raise UnknownError("There is no such rollout.")
        return reply

    async def _latest_attempt(self, call: Call) -> Response:
        return await self._of_rollout(call, _only_attempt) or rendering.reply(rendering.NULL)

    async def _worker(self, call: Call) -> Response:
        await self._settle(call)
        source, wanted = reading.workers(call.store_id), Q(public_id=call.path["worker_id"])
        return await self._replies.one(source, wanted, rendering.worker) or rendering.reply(rendering.NULL)

    async def _statistics(self, call: Call) -> Response:
        totals = await self._threads.run(partial(reading.totals, call.store_id))
        uptime = time.monotonic() - self._started_at
        return rendering.reply(documents.dump({"name": "resman", **totals, "uptime": uptime}))

    async def _of_rollout(self, call: Call, render: Callable[[Rollout], str]) -> Response | None:
        await self._settle(call)
        source = reading.rollouts(call.store_id, by_id=True)
        return await self._replies.one(source, Q(public_id=call.path["rollout_id"]), render)

    async def _settle(self, call: Call) -> None:
        await self._threads.run(partial(settle_overdue, call.store_id))


def _with_attempt(rollout: Rollout) -> str:
    return rendering.rollout(rollout, reading.latest_attempt(rollout))


def _only_attempt(rollout: Rollout) -> str:
    latest = reading.latest_attempt(rollout)
    return rendering.attempt(latest, rollout.public_id) if latest else rendering.NULL
