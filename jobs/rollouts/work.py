"""Creates, claims and updates rollouts. Values are those of the protocol, under their columns' names."""

from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any

from jobs import sql
from jobs.database import reserve_ids
from jobs.errors import ConflictError
from jobs.models import Rollout, RolloutWorker
from jobs.models.exact_text import decode
from jobs.rollouts import attempts, rules, watchdog
from jobs.rollouts.attempts import Attempted
from jobs.rollouts.ledger import ROLLOUTS, Ledger

MAX_AT_ONCE = 50_000  # rollouts in one enqueue or dequeue

Columns = Mapping[str, Any]


def enqueue(ledger: Ledger, wanted: Sequence[Columns]) -> list[Rollout]:
    rollouts = _create(ledger, wanted)
    for rollout in rollouts:
        rollout.queue_position = rollout.pk
    return rollouts


def dequeue(ledger: Ledger, limit: int, worker_id: str | None, runner_job_id: int | None) -> list[Attempted]:
    if limit <= 0:
        return []
    watchdog.settle(ledger)  # so that a retry which is due is in the queue
    taken = ledger.take_from_queue(min(limit, MAX_AT_ONCE)) if _may_claim(runner_job_id) else []
    if worker_id is not None:
        rules.note_dequeue(ledger.worker(worker_id), ledger.now(), found_work=bool(taken))
    return attempts.begin(ledger, taken, worker_id, runner_job_id) if taken else []


def start_rollout(ledger: Ledger, wanted: Columns, worker_id: str | None, runner_job_id: int | None) -> Attempted:
    _check_may_claim(runner_job_id)
    return attempts.begin(ledger, _create(ledger, [wanted]), worker_id, runner_job_id)[0]


def start_attempt(ledger: Ledger, rollout_id: str, worker_id: str | None, runner_job_id: int | None) -> Attempted:
    rollout = ledger.rollout(rollout_id)
    _check_may_claim(runner_job_id)
    return attempts.begin(ledger, [rollout], worker_id, runner_job_id)[0]


def update_rollout(ledger: Ledger, rollout_id: str, values: Columns, status: str | None) -> Rollout:
    rollout = ledger.rollout(rollout_id)
    for name, value in values.items():
        setattr(rollout, name, value)
    if bulky := {name: value for name, value in values.items() if name not in ROLLOUTS.updated}:
        Rollout.objects.filter(pk=rollout.pk).update(**bulky)
    if status is not None:
        attempts.move_rollout(ledger, rollout, status)
    return rollout


def hear_worker(ledger: Ledger, worker_id: str, heartbeat_stats: str | None) -> RolloutWorker:
    worker = ledger.worker(worker_id)
    worker.last_heartbeat_time = ledger.now()
    if heartbeat_stats is not None:
        worker.heartbeat_stats = heartbeat_stats
    return worker


def _create(ledger: Ledger, wanted: Sequence[Columns]) -> list[Rollout]:
    latest_resources = _latest_resources_id(ledger.store_id)
    rollouts = []
    for values, pk in zip(wanted, reserve_ids(Rollout, len(wanted)), strict=True):
        rollout = Rollout(
            id=pk,
            store_id=ledger.store_id,
            public_id=f"ro-{token_hex(6)}",
            status="queuing",
            start_time=ledger.now(),
            **values,
        )
        if rollout.resources_id is None:
            rollout.resources_id = latest_resources
        ledger.add_rollout(rollout)
        rollouts.append(rollout)
    return rollouts


def _latest_resources_id(store_id: int) -> str | None:
    rows = sql.run(
        "SELECT public_id FROM jobs_resources WHERE store_id = %(store)s::bigint ORDER BY update_time DESC LIMIT 1",
        store=store_id,
    )
    return decode(rows[0][0]) if rows else None


def _may_claim(runner_job_id: int | None) -> bool:
    """The lock lasts until the claim is committed, so whoever retires the runner afterwards sees that it is busy."""
    if runner_job_id is None:
        return True
    statement = "SELECT 1 FROM jobs_runner WHERE job_id = %(job)s::bigint AND NOT retiring FOR SHARE"
    return bool(sql.run(statement, job=runner_job_id))


def _check_may_claim(runner_job_id: int | None) -> None:
    if not _may_claim(runner_job_id):
        raise ConflictError("This runner is retiring, and may begin no more attempts.")
