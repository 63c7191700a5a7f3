"""The write operations of a store, called inside the test's own transaction."""

import json
import zlib

from jobs.models import Rollout, RolloutAttempt, RolloutWorker
from jobs.rollouts import batches, references
from resman.api.rollouts import rendering, writes
from resman.api.rollouts.errors import reply_for
from resman.api.rollouts.routing import Call


def span_of(attempt, span_id="a", **fields):
    return {
        "rollout_id": attempt["rollout_id"],
        "attempt_id": attempt["attempt_id"],
        "sequence_id": 1,
        "trace_id": "trace",
        "span_id": span_id,
        "parent_id": None,
        "name": "step",
        "status": {"status_code": "OK", "description": None},
        "attributes": {},
        "events": [],
        "links": [],
        "start_time": 1.0,
        "end_time": 2.0,
        "context": None,
        "parent": None,
        "resource": {"attributes": {}, "schema_url": ""},
        **fields,
    }


class Writer:
    def __init__(self, store, runner_job_id=None):
        self.store, self._runner_job_id = store, runner_job_id

    def send(self, operation, body=b"", **path):
        """The reply of the function of `writes` with this name. Its change is a batch of its own, on no thread."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        call = Call(None, self.store.name, self.store.pk, self._runner_job_id, path, body)
        prepare = getattr(writes, operation)
        try:
            (outcome,) = batches.commit(self.store.pk, [prepare(call)])
        except Exception as error:
            outcome = error
        if isinstance(outcome, Exception):
            return reply_for(outcome)
        text = outcome if isinstance(outcome, str) else b"".join(map(zlib.decompress, outcome)).decode()
        whole = "".join(references.resolve(parts) for parts, _ in references.in_batches(text))
        return rendering.reply(whole, writes.ROUTES[prepare][1])

    def do(self, operation, body=b"", **path):
        reply = self.send(operation, body, **path)
        assert reply.status_code in (200, 201), reply.body
        return json.loads(reply.body)

    def enqueue(self, *inputs):
        made = self.do("enqueue", {"rollouts": [{"input": each} for each in inputs]})
        return [rollout["rollout_id"] for rollout in made]

    def dequeue(self, limit=100, **body):
        return [rollout["input"] for rollout in self.do("dequeue", {"limit": limit, **body})]

    def start(self, worker_id=None, **config):
        """The first attempt of a new rollout."""
        return self.do("start_rollout", {"input": "started", "config": config, "worker_id": worker_id})["attempt"]

    def update(self, attempt, **body):
        return self.do("update_attempt", body, rollout_id=attempt["rollout_id"], attempt_id=attempt["attempt_id"])

    def move(self, rollout_id, status):
        return self.do("update_rollout", {"status": status}, rollout_id=rollout_id)

    def rollout(self, attempt):
        return Rollout.objects.get(store=self.store, public_id=attempt["rollout_id"])

    def attempt(self, attempt):
        return RolloutAttempt.objects.get(store=self.store, public_id=attempt["attempt_id"])

    def statuses(self, attempt):
        return self.attempt(attempt).status, self.rollout(attempt).status

    def worker(self, worker_id):
        return RolloutWorker.objects.get(store=self.store, public_id=worker_id)
