"""Reads a Pod as the state of its main container."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from plugins.image_names import digest_in
from plugins.kubernetes.client import Json
from plugins.kubernetes.manifests import ENDED_ANNOTATION, GATE, MAIN, NETWORK_LABEL, PodId
from plugins.values import ContainerState, Failure, Phase

# Reasons for waiting that never pass, and those that may.
HOPELESS = {
    "InvalidImageName": Failure.IMAGE_PULL,
    "ErrImageNeverPull": Failure.IMAGE_PULL,
    "CreateContainerConfigError": Failure.START_FAILED,
}
TROUBLED = {
    "ErrImagePull": Failure.IMAGE_PULL,
    "ImagePullBackOff": Failure.IMAGE_PULL,
    "ImageInspectError": Failure.IMAGE_PULL,
    "RegistryUnavailable": Failure.IMAGE_PULL,
    "SignatureValidationFailed": Failure.IMAGE_PULL,
    "CreateContainerError": Failure.START_FAILED,
    "RunContainerError": Failure.START_FAILED,
}
STOPPED = "DeadlineExceeded"  # the Pod's reason after `stop`
UNSEEN_ENDS = ("ContainerStatusUnknown", "Unknown")  # with an invented exit code, as after a reboot of the node
NODE_SILENCE = timedelta(minutes=5)


def read_state(pod: Json, *, vanished: bool = False) -> ContainerState:
    main = _main_status(pod)
    run = main.get("state", {}).get("terminated") or main.get("state", {}).get("running") or {}
    image_id = main.get("imageID", "").rpartition("://")[2]
    image = next((each.get("image", "") for each in pod["spec"]["containers"] if each["name"] == MAIN), "")
    state = ContainerState(
        id=str(PodId.of(pod)),
        phase=Phase.ENDED,
        started_at=moment(run.get("startedAt")),
        finished_at=moment(run.get("finishedAt")),
        image_digest=image_id.rpartition("@")[2],
        registry_digest=digest_in(image_id, image),
        host=pod["spec"].get("nodeName", ""),
        ip_address=pod["status"].get("podIP", "") if NETWORK_LABEL in pod["metadata"].get("labels", {}) else "",
        enforcement="cgroup",
    )
    if vanished or has_finished(pod) or is_abandoned(pod):
        return _ending(pod, state, run, vanished)
    if run:
        return replace(state, phase=Phase.RUNNING)
    if any(gate["name"] == GATE for gate in pod["spec"].get("schedulingGates", ())):
        return replace(state, phase=Phase.CREATED)
    waiting = main.get("state", {}).get("waiting", {})
    reason = waiting.get("reason", "")
    if reason in HOPELESS:
        return replace(state, failure=HOPELESS[reason], message=_words(waiting))
    if reason in TROUBLED:
        return replace(state, phase=Phase.STARTING, failure=TROUBLED[reason], message=waiting.get("message") or reason)
    unplaced = _condition(pod, "PodScheduled", "False")
    stale = unplaced.get("reason") == "SchedulingGated" and not pod["spec"].get("schedulingGates")
    return replace(state, phase=Phase.STARTING, message="" if stale else _words(unplaced))


def has_finished(pod: Json) -> bool:
    """Whether the kubelet says that the main container is not running, and never will."""
    return "terminated" in _main_status(pod).get("state", {}) or pod["status"].get("phase") in ("Succeeded", "Failed")


def ending_of_run(pod: Json) -> ContainerState | None:
    """Its state, if the main container ran and has an exit code."""
    state = read_state(pod) if has_finished(pod) else None
    return state if state and state.exit_code is not None else None


def termination_message(pod: Json) -> str:
    return _main_status(pod).get("state", {}).get("terminated", {}).get("message", "")


def is_abandoned(pod: Json) -> bool:
    """Whether its node has long failed to confirm its deletion."""
    due = moment(pod["metadata"].get("deletionTimestamp"))
    return due is not None and datetime.now(UTC) > due + NODE_SILENCE


def has_live_sidecar(pod: Json) -> bool:
    return len(pod["spec"]["containers"]) > 1 and pod["status"].get("phase") not in ("Succeeded", "Failed")


def has_ports(pod: Json) -> bool:
    return any(container["name"] == MAIN and container.get("ports") for container in pod["spec"]["containers"])


def moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text and not text.startswith("1970-") else None


def _ending(pod: Json, state: ContainerState, run: Json, vanished: bool) -> ContainerState:
    # A command that exits 0 on an eviction's SIGTERM has not done its work, so these come before the exit code.
    status = pod["status"]
    if status.get("reason") not in (None, "", STOPPED):
        return replace(state, failure=Failure.LOST, message=_words(status))
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        return replace(state, failure=Failure.LOST, message=_words(disruption))
    if vanished or pod["metadata"].get("deletionTimestamp"):
        return replace(state, failure=Failure.LOST, message="its Pod was deleted")
    if run.get("reason") in UNSEEN_ENDS:
        message = f"its node did not see it end, as after a restart ({_words(run)})"
        return replace(state, failure=Failure.LOST, message=message)
    if "exitCode" not in run:
        message = _words(status) or "its Pod ended before the command ran"
        return replace(state, failure=Failure.LOST if run else Failure.START_FAILED, message=message)
    if run.get("reason") in ("StartError", "ContainerCannotRun"):
        return replace(state, started_at=None, failure=Failure.START_FAILED, message=run.get("message", ""))
    if state.started_at and state.finished_at:
        state = replace(state, started_at=min(state.started_at, state.finished_at))
    return replace(
        state,
        exit_code=run["exitCode"],
        failure=Failure.OUT_OF_MEMORY if run.get("reason") == "OOMKilled" else None,
        interruption="its Pod was stopped by a deadline" if _met_deadline(pod, state.finished_at) else "",
    )


def _met_deadline(pod: Json, finished_at: datetime | None) -> bool:
    """The Pod's reason says so only later than the container's end shows. Both times are by the node's clock."""
    seconds, began_at = pod["spec"].get("activeDeadlineSeconds"), moment(pod["status"].get("startTime"))
    if not (seconds and began_at and finished_at) or ENDED_ANNOTATION in pod["metadata"].get("annotations", {}):
        return False
    return finished_at >= began_at + timedelta(seconds=seconds)


def _main_status(pod: Json) -> Json:
    return next((each for each in pod["status"].get("containerStatuses", ()) if each["name"] == MAIN), {})


def _condition(pod: Json, kind: str, value: str) -> Json:
    conditions = pod["status"].get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, value)), {})


def _words(source: Json) -> str:
    return ": ".join(filter(None, (source.get("reason"), source.get("message", "").strip())))
