"""A stand-in runtime, for measuring resman alone. Its containers exist in one worker's memory and run nothing.

A container ends as it starts, unless its command is `sleep`: that one runs until it is stopped.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

from plugins.base import Engine, Plugin
from plugins.values import ContainerSpec, ContainerState, EngineInfo, HostInfo, LogChunk, Phase, Sighting, Workload

HERE = Path(__file__).parent
# With these variables, a resman process finds the plugin's entry point.
ENV = {"PYTHONPATH": os.pathsep.join([str(HERE / "site"), str(HERE.parents[1])])}


class InstantEngine(Engine):
    name = "instant"

    def __init__(self) -> None:
        self._phases: dict[str, Phase] = {}
        self._sleepers: set[str] = set()
        self._changes: SimpleQueue[Sighting] = SimpleQueue()

    def describe(self) -> EngineInfo:
        return EngineInfo(identity="instant", hosts=(HostInfo(name="instant"),))

    def create(self, spec: ContainerSpec) -> str:
        self._phases.setdefault(spec.name, Phase.CREATED)
        if spec.workload.command[:1] == ("sleep",):
            self._sleepers.add(spec.name)
        return spec.name

    def start(self, container_id: str) -> None:
        self._change(container_id, Phase.RUNNING if container_id in self._sleepers else Phase.ENDED)

    def inspect(self, container_id: str) -> ContainerState | None:
        phase = self._phases.get(container_id)
        if phase is None:
            return None
        return ContainerState(id=container_id, phase=phase, exit_code=0 if phase == Phase.ENDED else None)

    def list(self, scope: str, *, live_only: bool = False) -> Iterator[Sighting]:
        for name, phase in self._phases.copy().items():
            if not (live_only and phase == Phase.ENDED):
                yield Sighting(id=name, name=name, phase=phase)

    def watch(self, scope: str, stop: Event) -> Iterator[Sighting]:
        while not stop.is_set():
            try:
                yield self._changes.get(timeout=1)
            except Empty:
                continue

    def logs(self, container_id: str, cursor: str) -> Iterator[LogChunk]:
        return iter(())

    def stop(self, container_id: str, *, force: bool) -> None:
        self._change(container_id, Phase.ENDED)

    def remove(self, container_id: str) -> None:
        self._phases.pop(container_id, None)
        self._sleepers.discard(container_id)

    def _change(self, name: str, phase: Phase) -> None:
        self._phases[name] = phase
        self._changes.put(Sighting(id=name, name=name, phase=phase))


class InstantPlugin(Plugin):
    def __init__(self, attributes: Mapping[str, Any]) -> None:
        pass

    def prepare(self, workload: Workload, queue_attributes: Mapping[str, Any]) -> Workload:
        return workload

    def engines(self, installation: str) -> Sequence[Engine]:
        return [InstantEngine()]
