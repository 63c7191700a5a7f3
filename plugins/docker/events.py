"""Reads the engine's event stream."""

import json
from collections.abc import Iterator
from datetime import datetime
from threading import Event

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


def had_oom_event(client: Client, container_id: str, finished_at: datetime) -> bool:
    """The kernel's notice can reach the engine after the exit, too late for the OOMKilled flag. The event remains."""
    params = {
        "filters": json.dumps({"container": [container_id], "event": ["oom", "kill"]}),
        "since": 1,  # all that the engine remembers
        "until": f"{finished_at.timestamp() + LATE_OOM_SECONDS:.9f}",
    }
    with client.open_stream("GET", "/events", params) as stream:
        for event in json_lines(stream):
            if event["Action"] == "oom":
                return True
            if event["Actor"]["Attributes"].get("signal") == "9":
                return False  # the kill was asked for, so there is nothing to wait for
    return False
