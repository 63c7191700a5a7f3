"""Why a Pod has not started yet, and whether it still may."""

import re
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from plugins.kubernetes import states
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import PodId, collection
from plugins.kubernetes.notes import Note
from plugins.values import ContainerState, Phase

SLOW_START = timedelta(seconds=5)  # after this, a Pod's events are searched for why it waits
BARE_BACK_OFF = re.compile(r'Back-off pulling image "[^"]*"')  # older kubelets leave out the registry's words


def explain(client: Client, pod: Json, state: ContainerState, note: Note, grace_seconds: float) -> ContainerState:
    placed_at = states.moment(pod["status"].get("startTime"))
    is_slow = not state.message and placed_at and datetime.now(UTC) - placed_at > SLOW_START
    if is_slow or BARE_BACK_OFF.fullmatch(state.message):
        state = replace(state, message=_last_warning(client, PodId.of(pod)) or state.message)
    if not state.failure:
        return state
    note.troubled_since = note.troubled_since or time.monotonic()
    is_hopeless = time.monotonic() - note.troubled_since >= grace_seconds
    return replace(state, phase=Phase.ENDED) if is_hopeless else state


def _last_warning(client: Client, pod_id: PodId) -> str:
    selector = f"involvedObject.uid={pod_id.uid},type=Warning"
    try:
        events = [*client.items(collection(pod_id.namespace, "events"), fieldSelector=selector)]
    except ApiError:  # the right to list events is optional
        return ""
    telling = [
        (event.get("lastTimestamp") or "", event["message"])
        for event in events
        if event.get("reason") != "FailedScheduling" and not event.get("message", "Error: ").startswith("Error: ")
    ]
    return max(telling, default=("", ""))[1]
