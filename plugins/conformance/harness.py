"""Runs scripts on a plugin's engine, and waits for what they do."""

import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from threading import Timer
from typing import Any, TypeVar

from plugins.base import Engine, Plugin
from plugins.channels import Channel
from plugins.errors import ImageMissingError
from plugins.values import ContainerSpec, ContainerState, Link, Phase, Sighting, Workload

Value = TypeVar("Value")
PATIENCE_SECONDS = 90
IDLE = "while :; do sleep 0.1; done"
SERVE = "mkdir -p /tmp/www; cd /tmp/www; echo $1 > name; seq 300000 > big; httpd -p 8080; echo ready; " + IDLE


def eventually(condition: Callable[[], Value | None], what: str) -> Value:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return value


def drain(channel: Channel, until: bytes | None = None) -> tuple[bytes, bytes]:
    """Return stdout and stderr, up to the end or until the text has come."""
    output, errors = bytearray(), bytearray()
    watchdog = Timer(PATIENCE_SECONDS, channel.close)
    watchdog.start()
    try:
        while not (until and until in output) and (piece := channel.receive()):
            (errors if piece.is_error else output).extend(piece.data)
        assert watchdog.is_alive(), f"timed out after {bytes(output[-200:])!r}"
    finally:
        watchdog.cancel()
    assert until is None or until in output
    return bytes(output), bytes(errors)


class Harness:
    """Runs shell scripts on a plugin's first engine, as an installation of its own, and removes them on closing."""

    def __init__(self, plugin: Plugin, workload: Workload, queue_attributes: Mapping[str, Any] | None = None) -> None:
        self.plugin = plugin
        self.workload = workload
        self.queue_attributes = queue_attributes or {}
        self.installation = secrets.token_hex(4)
        self.engine = self.new_engine()
        self.scope = self.spec("true").workload.scope

    def new_engine(self) -> Engine:
        """The same engine, as another worker reaches it."""
        return self.plugin.engines(self.installation)[0]

    def spec(self, script: str, **changes: Any) -> ContainerSpec:
        workload = replace(self.workload, **{"command": ("sh", "-c", script, "sh"), **changes})
        name = f"resman-{self.installation}-{secrets.token_hex(4)}"
        return ContainerSpec(name=name, job_id=1, workload=self.plugin.prepare(workload, self.queue_attributes))

    def create(self, spec: ContainerSpec) -> str:
        try:
            return self.engine.create(spec)
        except ImageMissingError:
            self.engine.pull(spec.workload)
            return self.engine.create(spec)

    def start(self, script: str, **changes: Any) -> str:
        container_id = self.create(self.spec(script, **changes))
        self.engine.start(container_id)
        return container_id

    def link(self, job: str, op: str, *aliases: str) -> Link:
        network = f"resman-{self.installation}-{job}"
        return Link(network=network, host_name=f"{network}-{op}", aliases=aliases)

    def start_linked(self, link: Link, script: str, **changes: Any) -> str:
        container_id = self.create(replace(self.spec(script, **changes), link=link))
        self.engine.start(container_id)
        return container_id

    def serve(self, link: Link, name: str) -> str:
        """Start a web server on port 8080, which has the files `name` and `big`."""
        container_id = self.start_linked(link, SERVE, arguments=(name,))
        self.wait_for_output(container_id, b"ready")
        self.wait(container_id, Phase.RUNNING)
        return container_id

    def run(self, script: str, **changes: Any) -> ContainerState:
        return self.wait(self.start(script, **changes))

    def state(self, container_id: str) -> ContainerState:
        state = self.engine.inspect(container_id)
        assert state is not None, "the container is gone"
        return state

    def wait(self, container_id: str, phase: Phase = Phase.ENDED) -> ContainerState:
        return eventually(lambda: state if (state := self.state(container_id)).phase == phase else None, phase)

    def output(self, container_id: str, cursor: str = "") -> bytes:
        return b"".join(chunk.data for chunk in self.engine.logs(container_id, cursor))

    def wait_for_output(self, container_id: str, text: bytes) -> None:
        eventually(lambda: text in self.output(container_id), f"the output {text!r}")

    def listed(self, *, live_only: bool = False) -> dict[str, Sighting]:
        return {sighting.id: sighting for sighting in self.engine.list(self.scope, live_only=live_only)}

    def close(self) -> None:
        with closing(self.engine):
            for container_id in self.listed():
                self.engine.remove(container_id)
            self.engine.tidy(self.scope)
