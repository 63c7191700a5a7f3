"""What a rollout's page shows: its facts, its attempts, and the waterfall of one attempt's spans."""

from dataclasses import fields
from typing import Any

from django.db.models import Q

from jobs.models import Rollout, RolloutAttempt
from resman.admin.console import store_values
from resman.admin.console.waterfall import Timing, duration, waterfall

MAX_ATTEMPTS = 50
MAX_SPANS = 1000
# Found in the text, so that no document need be read. Inside a JSON string, the quotes would be escaped.
FAILED = Q(document__contains='"status":{"status_code":"ERROR"')


def rollout_page(rollout: Rollout, chosen: str) -> dict[str, Any]:
    """`chosen` is an attempt's id. Without a known one, the latest is shown."""
    attempts = list(rollout.attempts.defer("metadata").order_by("-sequence_id")[:MAX_ATTEMPTS])
    attempt = rollout.attempts.filter(public_id=chosen).first() if chosen else None
    attempt = attempt or next(iter(attempts), None)
    spans = _timings(attempt) if attempt else []
    return {
        "title": str(rollout),
        "rollout": rollout,
        "started": store_values.moment(rollout.start_time),
        "ended": store_values.moment(rollout.end_time),
        "resources_id": store_values.name(rollout.resources_id),
        "documents": {
            "Input": store_values.document(rollout.input),
            "Metadata": store_values.document(rollout.metadata),
        },
        "attempts": [_row(each) for each in attempts],
        "attempt": attempt,
        "waterfall": waterfall(spans[:MAX_SPANS]),
        "has_more_spans": len(spans) > MAX_SPANS,
    }


def took(record: Rollout | RolloutAttempt) -> str | None:
    return None if record.end_time is None else duration(max(0, record.end_time - record.start_time))


def _row(attempt: RolloutAttempt) -> dict[str, Any]:
    return {
        "record": attempt,
        "worker": store_values.name(attempt.worker_id),
        "started": store_values.moment(attempt.start_time),
        "heard": store_values.moment(attempt.last_heartbeat_time),
        "took": took(attempt),
    }


def _timings(attempt: RolloutAttempt) -> list[Timing]:
    spans = attempt.spans.annotate(has_failed=FAILED).order_by("sequence_id", "pk")
    return [Timing(*row) for row in spans.values_list(*(each.name for each in fields(Timing)))[: MAX_SPANS + 1]]
