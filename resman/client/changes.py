"""The changes that an update and a rerun take."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from resman.client import quantities
from resman.client.submissions import fill_field


class Changes(TypedDict, total=False):
    """What is left out, or None, stays as it is. The exception is `timeout_seconds=None`, which is the queue's."""

    add_timeout_seconds: int | None
    cpu: float | None
    gpus: int | None
    hold: bool | None
    memory_gb: float | None
    priority: int | None
    queue: int | str | None
    resources_requested: Mapping[str, float | None] | None
    timeout_seconds: int | None


def changes_body(changes: Changes, queue_id_of: Callable[[str], int]) -> dict[str, Any]:
    body: dict[str, Any] = {name: it for name, it in changes.items() if it is not None or name == "timeout_seconds"}
    cpu, memory_gb, gpus = (body.pop(name, None) for name in ("cpu", "memory_gb", "gpus"))
    fill_field(body, "resources_requested", cpu=cpu, memory_gb=memory_gb, nvidia_gpu=gpus)
    if (queue := body.pop("queue", None)) is not None:
        body["queue_id"] = queue_id_of(queue) if isinstance(queue, str) else queue
    return body


def parse_timeout(text: str) -> dict[str, int]:
    """The field that `8h`, `+4h` or `-30m` stands for. Raises `ValueError`."""
    sign = {"+": 1, "-": -1}.get(text[:1])
    try:
        seconds = math.ceil(quantities.SECONDS.parse(text[1:] if sign else text))
    except ValueError:
        raise ValueError(f"{text!r} is neither a duration, such as 8h, nor a change, such as +4h or -30m") from None
    return {"add_timeout_seconds": sign * seconds} if sign else {"timeout_seconds": seconds}
