"""Rows as the protocol's JSON text. Users' values are stored as JSON text, and are spliced in unparsed."""

from typing import Any

from starlette.responses import Response

from jobs.models import Resources, Rollout, RolloutAttempt, RolloutWorker, Span
from jobs.rollouts import documents
from jobs.rollouts.resources import opened, without_credentials

NULL = "null"


def reply(text: str, status: int = 200) -> Response:
    return Response(text, status, media_type="application/json")


def rollout(row: Rollout, latest: RolloutAttempt | None = None) -> str:
    """Without an attempt the key is left out, since a null breaks the client."""
    values = {
        "rollout_id": row.public_id,
        "start_time": row.start_time,
        "end_time": row.end_time,
        "mode": row.mode,
        "resources_id": row.resources_id,
        "status": row.status,
        "config": {
            "timeout_seconds": row.timeout_seconds,
            "unresponsive_seconds": row.unresponsive_seconds,
            "max_attempts": row.max_attempts,
            "retry_condition": row.retry_condition,
        },
    }
    attempted = {"attempt": attempt(latest, row.public_id)} if latest else {}
    return _object(values, input=row.input, metadata=row.metadata, **attempted)


def attempt(row: RolloutAttempt, rollout_public_id: str) -> str:
    values = {
        "rollout_id": rollout_public_id,
        "attempt_id": row.public_id,
        "sequence_id": row.sequence_id,
        "start_time": row.start_time,
        "end_time": row.end_time,
        "status": row.status,
        "worker_id": row.worker_id,
        "last_heartbeat_time": row.last_heartbeat_time,
    }
    return _object(values, metadata=row.metadata)


def worker(row: RolloutWorker) -> str:
    values = {
        "worker_id": row.public_id,
        "status": row.status,
        "last_heartbeat_time": row.last_heartbeat_time,
        "last_dequeue_time": row.last_dequeue_time,
        "last_busy_time": row.last_busy_time,
        "last_idle_time": row.last_idle_time,
        "current_rollout_id": row.current_rollout_id,
        "current_attempt_id": row.current_attempt_id,
    }
    return _object(values, heartbeat_stats=row.heartbeat_stats)


def span(row: Span) -> str:
    return row.document


def resources(row: Resources, *, with_credentials: bool) -> str:
    values = {
        "resources_id": row.public_id,
        "create_time": row.create_time,
        "update_time": row.update_time,
        "version": row.version,
    }
    return _object(values, resources=opened(row) if with_credentials else without_credentials(row))


def _object(values: dict[str, Any], **texts: str) -> str:
    parts = [documents.dump(values)[:-1]]
    for key, text in texts.items():
        parts += [f',"{key}":', text]
    return "".join([*parts, "}"])
