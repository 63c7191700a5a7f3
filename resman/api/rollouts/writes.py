"""The operations that write rollouts, attempts, spans and workers.

Each reply is rendered inside its change, before the next change of the batch alters the same rows.
"""

from typing import Any

from starlette.responses import Response

from jobs.errors import DomainError
from jobs.rollouts import attempts, documents, spans, work
from jobs.rollouts.batches import Change
from jobs.rollouts.ledger import Ledger
from resman.api.parsing import parse
from resman.api.rollouts import rendering
from resman.api.rollouts import write_shapes as shapes
from resman.api.rollouts.committer import Committer
from resman.api.rollouts.routing import Call, Needs, Operation


class Writes:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer

    def operations(self) -> list[Operation]:
        handlers = {
            "/queues/rollouts/enqueue": self.enqueue,
            "/queues/rollouts/dequeue": self.dequeue,
            "/spans": self.add_span,
            "/spans/next": self.next_sequence_id,
            "/rollouts": self.start_rollout,
            "/rollouts/{rollout_id}": self.update_rollout,
            "/rollouts/{rollout_id}/attempts": self.start_attempt,
            "/rollouts/{rollout_id}/attempts/{attempt_id}": self.update_attempt,
            "/workers/{worker_id}": self.update_worker,
        }
        return [Operation("POST", f"/v1/agl{path}", Needs.WRITING, handle) for path, handle in handlers.items()]

    async def enqueue(self, call: Call) -> Response:
        wanted = [rollout.columns() for rollout in call.parse(shapes.Enqueue).rollouts]

        def apply(ledger: Ledger) -> str:
            return rendering.array(map(rendering.rollout, work.enqueue(ledger, wanted)))

        return await self._commit(call, Change(apply), 201)

    async def dequeue(self, call: Call) -> Response:
        body = call.parse(shapes.Dequeue, optional=True)

        def apply(ledger: Ledger) -> str:
            claimed = work.dequeue(ledger, body.limit, body.worker_id, call.runner_job_id)
            return rendering.array(rendering.rollout(*attempted) for attempted in claimed)

        return await self._commit(call, Change(apply))

    async def start_rollout(self, call: Call) -> Response:
        body = call.parse(shapes.StartRollout)
        wanted = body.columns()

        def apply(ledger: Ledger) -> str:
            return rendering.rollout(*work.start_rollout(ledger, wanted, body.worker_id, call.runner_job_id))

        return await self._commit(call, Change(apply), 201)

    async def start_attempt(self, call: Call) -> Response:
        rollout_id, body = call.path["rollout_id"], call.parse(shapes.StartAttempt, optional=True)

        def apply(ledger: Ledger) -> str:
            return rendering.rollout(*work.start_attempt(ledger, rollout_id, body.worker_id, call.runner_job_id))

        return await self._commit(call, Change(apply, [rollout_id]), 201)

    async def update_rollout(self, call: Call) -> Response:
        rollout_id, body = call.path["rollout_id"], call.parse(shapes.RolloutUpdate)
        body.refuse_nulls()
        values = body.columns()

        def apply(ledger: Ledger) -> str:
            return rendering.rollout(work.update_rollout(ledger, rollout_id, values, body.status))

        return await self._commit(call, Change(apply, [rollout_id]))

    async def update_attempt(self, call: Call) -> Response:
        rollout_id, body = call.path["rollout_id"], call.parse(shapes.AttemptUpdate)
        body.refuse_nulls()
        values: dict[str, Any] = dict(body) | {"metadata": _text_if_sent(body.metadata)}

        def apply(ledger: Ledger) -> str:
            rollout, attempt = attempts.find(ledger, rollout_id, call.path["attempt_id"])
            attempts.update(ledger, rollout, attempt, **values)
            return rendering.attempt(attempt, rollout_id)

        return await self._commit(call, Change(apply, [rollout_id]))

    async def update_worker(self, call: Call) -> Response:
        worker_id = parse(shapes.WorkerPath, call.path, "path").worker_id
        body = call.parse(shapes.WorkerUpdate, optional=True)
        body.refuse_nulls()
        stats = _text_if_sent(body.heartbeat_stats)

        def apply(ledger: Ledger) -> str:
            return rendering.worker(work.hear_worker(ledger, worker_id, stats))

        return await self._commit(call, Change(apply))

    async def next_sequence_id(self, call: Call) -> Response:
        rollout_id = call.parse(shapes.NextSequenceId).rollout_id

        def apply(ledger: Ledger) -> str:
            return documents.dump({"sequence_id": spans.next_sequence_id(ledger, rollout_id)})

        return await self._commit(call, Change(apply, [rollout_id]))

    async def add_span(self, call: Call) -> Response:
        (outcome,) = await self._committer.commit(call, spans.add_spans([call.parse(shapes.NewSpan).model_dump()]))
        if isinstance(outcome, DomainError):
            raise outcome
        return rendering.reply(outcome or rendering.NULL, 201)

    async def _commit(self, call: Call, change: Change[str], status: int = 200) -> Response:
        return rendering.reply(await self._committer.commit(call, change), status)


def _text_if_sent(value: dict[str, Any] | None) -> str | None:
    return None if value is None else documents.dump(value)
