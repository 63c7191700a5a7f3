"""Tells why a container ended, where its own record does not.

The engine keeps its last 256 events, and none across a restart. So containers have SIGKILL as their stop signal: a
`docker stop` or a restart then leaves exit code 137, which needs the events to pass for the command's own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from docker.errors import NotFound

from plugins.docker import events
from plugins.docker.client import Client
from plugins.docker.containers import STOP_SIGNAL
from plugins.values import ContainerState, Failure, Phase

Json = Mapping[str, Any]

SIGNAL_BASE = 128
KILLED = 137
FORGOTTEN = 255  # what a restarted engine records for a container whose end it did not see
ENDING_SIGNALS = {2, 3, 9, 15}  # INT, QUIT, KILL and TERM, as Linux numbers them


def explain(client: Client, container: Json, state: ContainerState) -> ContainerState:
    if state.phase == Phase.RUNNING and state.finished_at:  # the time is that of its first run
        message = "its container was started again through Docker"
        return replace(state, phase=Phase.ENDED, failure=Failure.LOST, message=message)
    if state.phase == Phase.RUNNING or state.failure == Failure.LOST:
        return state
    history = events.history(client, state.id)
    if _may_be_cut_short(container, state, history) and _has_restarted(client, container, history):
        message = "Docker or its machine was restarted"
        return replace(state, phase=Phase.ENDED, exit_code=None, failure=Failure.LOST, message=message)
    if state.exit_code is None:
        return state
    ending_signals = ENDING_SIGNALS | {state.exit_code - SIGNAL_BASE}
    if _has(history, "oom"):  # the kernel's notice can reach the engine too late for the OOMKilled flag
        state = replace(state, failure=Failure.OUT_OF_MEMORY)
    if signals := _signals(history) & ending_signals:
        return replace(state, interruption=f"its container was stopped through Docker, with signal {max(signals)}")
    if state.exit_code != KILLED or state.failure or not state.finished_at:
        return state
    if not _has(history, "die"):
        return replace(state, interruption="its container was killed, as by a restart of Docker or `docker stop`")
    if container["HostConfig"]["Memory"] and events.awaits_oom(client, state.id, state.finished_at):
        return replace(state, failure=Failure.OUT_OF_MEMORY)
    return state


def _may_be_cut_short(container: Json, state: ContainerState, history: Sequence[Json]) -> bool:
    """After a power cut, even the record of a start may be gone although the command ran."""
    if state.exit_code in (None, FORGOTTEN):
        return True
    return container["Config"].get("StopSignal") != STOP_SIGNAL and not _has(history, "die")


def _has(history: Sequence[Json], action: str) -> bool:
    return any(event["Action"] == action for event in history)


def _signals(history: Sequence[Json]) -> set[int]:
    return {int(event["Actor"]["Attributes"]["signal"]) for event in history if event["Action"] == "kill"}


def _has_restarted(client: Client, container: Json, history: Sequence[Json]) -> bool:
    """Since the container was made. The engine makes its default network anew whenever it starts without containers."""
    if _has(history, "create"):
        return False
    try:
        started_at = client.inspect_network("bridge")["Created"]
    except NotFound:
        return True  # nothing says that it has not
    return datetime.fromisoformat(started_at) > datetime.fromisoformat(container["Created"])
