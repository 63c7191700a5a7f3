"""Reads the engine's event stream."""

import json
from collections.abc import Iterator
from datetime import datetime
from threading import Event
from typing import Any

from urllib3.exceptions import ReadTimeoutError

from plugins.docker.client import CALL_ERRORS, Client, json_lines
from plugins.docker.containers import INSTALLATION_LABEL
from plugins.streams import interrupted_by
from plugins.values import Phase, Sighting

PHASES = {"start": Phase.RUNNING, "die": Phase.ENDED, "destroy": Phase.ENDED}
SILENCE_SECONDS = 30
LATE_OOM_SECONDS = 3  # a busy engine was seen to report it 0.6 s after the exit


def watch_containers(client: Client, installation: str, stop: Event) -> Iterator[Sighting]:
    filters = {"type": ["container"], "event": list(PHASES), "label": [f"{INSTALLATION_LABEL}={installation}"]}
    with (
        client.open_stream(
            "GET", "/events", {"filters": json.dumps(filters)}, silence_seconds=SILENCE_SECONDS
        ) as stream,
        interrupted_by(stop, stream),
    ):
        try:
            for event in json_lines(stream):
                actor = event["Actor"]
                yield Sighting(id=actor["ID"], name=actor["Attributes"]["name"], phase=PHASES[event["Action"]])
        except ReadTimeoutError:
            return  # an idle engine and a dead link look alike; connecting again tells them apart
        except CALL_ERRORS:
            if not stop.is_set():
                raise


def history(client: Client, container_id: str) -> list[dict[str, Any]]:
    """What the engine still remembers of how the container began and ended."""
    # An `until` of 0 is in the past, so the engine answers at once, and it sets no bound.
    return list(_events(client, container_id, ["create", "kill", "oom", "die"], until="0"))


def awaits_oom(client: Client, container_id: str, finished_at: datetime) -> bool:
    """Wait for the kernel's notice of a kill for memory, which can come after the exit. Return whether it came."""
    return any(_events(client, container_id, ["oom"], until=f"{finished_at.timestamp() + LATE_OOM_SECONDS:.9f}"))


def _events(client: Client, container_id: str, actions: list[str], until: str) -> Iterator[dict[str, Any]]:
    params = {"filters": json.dumps({"container": [container_id], "event": actions}), "since": 0, "until": until}
    with client.open_stream("GET", "/events", params) as stream:
        yield from json_lines(stream)
