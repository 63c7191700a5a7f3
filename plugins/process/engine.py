"""The worker's own machine as an engine. All state is on disk, so any worker here can act on any attempt."""

import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event

from plugins.base import Engine
from plugins.channels import Channel, Session, TerminalSize
from plugins.errors import CannotRunError, UnreachableError
from plugins.process.attributes import Attributes
from plugins.process.execution import execute
from plugins.process.forwarding import forward
from plugins.process.interaction import attach
from plugins.process.launch import launch
from plugins.process.logs import read_logs
from plugins.process.machine import describe_host
from plugins.process.store import Store, default_state_dir, name_of
from plugins.process.supervisor.files import announce
from plugins.process.usage import measure
from plugins.process.watching import announcements
from plugins.process.workspaces import Folders
from plugins.values import (
    LOOPBACK,
    ContainerSpec,
    ContainerState,
    EngineInfo,
    LogChunk,
    Phase,
    Sighting,
    Usage,
    Workload,
)
from plugins.workspaces import VARIABLE

STOP_CHECK_SECONDS = 0.2
FOLLOW_SECONDS = 0.1
QUIET_SECONDS = 0.5  # after which a follower gets an empty chunk
LIVENESS_CHECK_SECONDS = 1  # a supervisor that is killed announces nothing


class ProcessEngine(Engine):
    def __init__(self, attributes: Attributes, installation: str) -> None:
        self.name = attributes.host.name or "local"
        self._attributes = attributes
        self._store = Store(Path(attributes.state_dir or default_state_dir()), installation)
        self.workspaces = Folders(self._store)
        self._ended: dict[str, Sighting] = {}  # an end is final, so `list` need not look at these again

    def describe(self) -> EngineInfo:
        with self._reaching():
            identity = self._store.identity()
        version = f"{platform.system()} {platform.release()}"
        return EngineInfo(identity=identity, hosts=(describe_host(self._attributes.host),), version=version)

    def create(self, spec: ContainerSpec) -> str:
        if not spec.workload.command and not spec.workload.arguments:
            raise CannotRunError("there is no command to run")
        if spec.gang:
            spec = spec.with_peers([LOOPBACK] * spec.gang.size)
        if name := spec.workload.workspace:
            env = {**spec.workload.env, VARIABLE: str(self._store.workspaces / name)}
            spec = replace(spec, workload=replace(spec.workload, env=env))
        with self._reaching():
            return self._store.add(spec)

    def start(self, container_id: str) -> None:
        gone = CannotRunError(f"{container_id} was removed before it started")
        with self._reaching():
            if not (attempt := self._store.find(container_id)):
                raise gone
            try:
                launch(attempt, self._store.watchers, self._attributes)
            except FileNotFoundError:
                raise gone from None

    def inspect(self, container_id: str) -> ContainerState | None:
        with self._reaching():
            attempt = self._store.find(container_id)
            return attempt.inspect() if attempt else None

    def list(self, scope: str, *, live_only: bool = False) -> Sequence[Sighting]:
        with self._reaching():
            found = [self._ended.get(attempt_id) or self._sight(attempt_id) for attempt_id in self._store.ids()]
        sightings = [sighting for sighting in found if sighting]
        self._ended = {sighting.id: sighting for sighting in sightings if sighting.phase is Phase.ENDED}
        return [sighting for sighting in sightings if not (live_only and sighting.phase is Phase.ENDED)]

    def watch(self, scope: str, stop: Event) -> Iterator[Sighting]:
        with self._reaching(), announcements(self._store.watchers) as receive:
            live = {sighting.id: sighting for sighting in self.list(scope, live_only=True)}
            checked_at = time.monotonic()
            while not stop.is_set():
                changed = receive(STOP_CHECK_SECONDS)
                if time.monotonic() - checked_at > LIVENESS_CHECK_SECONDS:
                    changed.update(live)
                    checked_at = time.monotonic()
                for attempt_id in changed:
                    before = live.pop(attempt_id, None)
                    now = self._sight(attempt_id) or _sighting(attempt_id, Phase.ENDED)
                    if now.phase is not Phase.ENDED:
                        live[attempt_id] = now
                    if now != before:
                        yield now

    def logs(self, container_id: str, cursor: str) -> Iterator[LogChunk]:
        with self._reaching():
            if attempt := self._store.find(container_id):
                yield from read_logs(attempt.folder, int(cursor or 0))

    def follow_logs(self, container_id: str, cursor: str, stop: Event) -> Iterator[LogChunk]:
        """A supervisor keeps each byte as it comes, so no line is held back as unfinished."""
        with self._reaching():
            attempt, yielded_at = self._store.find(container_id), time.monotonic()
            pause = FOLLOW_SECONDS
            while attempt and not stop.is_set():
                has_ended = attempt.phase() in (None, Phase.ENDED)  # asked first, so that the read after it is whole
                for chunk in read_logs(attempt.folder, int(cursor or 0)):
                    cursor, yielded_at, pause = chunk.cursor, time.monotonic(), FOLLOW_SECONDS
                    yield chunk
                    if stop.is_set():
                        return
                if has_ended:
                    return
                if time.monotonic() - yielded_at >= QUIET_SECONDS:
                    yielded_at = time.monotonic()
                    yield LogChunk(data=b"", cursor=cursor)
                stop.wait(pause)
                pause = min(2 * pause, QUIET_SECONDS)

    def result(self, container_id: str, workload: Workload) -> bytes:
        with self._reaching():
            attempt = self._store.find(container_id)
            return attempt.result() if attempt else b""

    def stop(self, container_id: str, *, force: bool) -> None:
        with self._reaching():
            if attempt := self._store.find(container_id):
                attempt.stop(force=force)

    def remove(self, container_id: str) -> None:
        with self._reaching():
            if attempt := self._store.find(container_id):
                self._store.delete(attempt)
                announce(str(self._store.watchers), container_id)

    def read_mark(self, scope: str) -> str:
        with self._reaching():
            return self._store.read_mark()

    def write_mark(self, scope: str, text: str) -> None:
        with self._reaching():
            self._store.write_mark(text)

    def usage(self, container_ids: Sequence[str]) -> Iterator[Mapping[str, Usage]]:
        with self._reaching():
            yield measure(filter(None, map(self._store.find, container_ids)))

    def execute(self, container_id: str, command: Sequence[str], terminal: TerminalSize | None) -> Session:
        with self._reaching():
            return execute(self._store.find(container_id), command, terminal)

    def attach(self, container_id: str, terminal: TerminalSize | None, *, is_first: bool) -> Session:
        with self._reaching():
            return attach(self._store.find(container_id), terminal, is_first=is_first)

    def forward(self, container_id: str, port: int) -> Channel:
        with self._reaching():
            return forward(self._store.find(container_id), port)

    def _sight(self, attempt_id: str) -> Sighting | None:
        attempt = self._store.find(attempt_id)
        phase = attempt.phase() if attempt else None
        return _sighting(attempt_id, phase) if phase else None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            self._store.prepare()
            yield
        except OSError as error:
            raise UnreachableError(f"cannot use the state folder {self._store.state_dir}: {error}") from error


def _sighting(attempt_id: str, phase: Phase) -> Sighting:
    return Sighting(id=attempt_id, name=name_of(attempt_id), phase=phase)
