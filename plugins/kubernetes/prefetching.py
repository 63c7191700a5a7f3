"""Puts an image on a node. Only a kubelet can pull, so the node is given a Pod whose command does not exist."""

import hashlib
import time
from dataclasses import replace
from threading import Lock, Semaphore
from weakref import WeakValueDictionary

from plugins.errors import CannotRunError, MustWaitError
from plugins.kubernetes import secrets, states
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.helpers import RESOURCES
from plugins.kubernetes.manifests import INSTALLATION_LABEL, PodId, collection, pod_manifest
from plugins.kubernetes.refusals import create_error
from plugins.values import ContainerSpec, ContainerState, Failure, HostChoice, HostInfo, Phase, Workload

LABEL = "resman.prefetch"
NO_COMMAND = "/resman-only-pulls-this-image"
PLACEMENT_SECONDS = 60
PULL_SECONDS = 3600


def holds(node: HostInfo, image: str) -> bool:
    """A node lists only its largest images, so it may hold one that it does not name."""
    return not {image, f"docker.io/{image}", f"docker.io/library/{image}"}.isdisjoint(node.images)


class ImagePods:
    def __init__(self, client: Client, installation: str) -> None:
        self._client, self._installation = client, installation
        self._lock = Lock()
        self._turns: WeakValueDictionary[str, Semaphore] = WeakValueDictionary()

    def pull(self, workload: Workload, node: str) -> None:
        """Two queues may want one image on one node. Their Pods would have one name, so they take turns."""
        spec = _spec(self._installation, workload, node)
        with self._lock:
            turn = self._turns.setdefault(spec.name, Semaphore())
        with turn:
            _pull(self._client, self._installation, spec)


def _pull(client: Client, installation: str, spec: ContainerSpec) -> None:
    pods = collection(spec.workload.scope or client.connection.namespace, "pods")
    try:
        if leftover := client.find(f"{pods}/{spec.name}"):  # of a worker that stopped
            _delete(client, PodId.of(leftover))
        pod = client.call("POST", pods, _manifest(spec, installation))
        pod_id = PodId.of(pod)
        try:
            secrets.provide(client, pod, spec)
            client.call("PATCH", pod_id.path(), {"spec": {"schedulingGates": []}})
            _await_image(client, pod_id)
        finally:
            _delete(client, pod_id)
    except ApiError as error:
        raise create_error(error) from None


def _spec(installation: str, workload: Workload, node: str) -> ContainerSpec:
    digest = hashlib.sha256(f"{node} {workload.image}".encode()).hexdigest()[:16]
    options = {**workload.options, "automount_service_account_token": False}
    return ContainerSpec(
        name=f"resman-{installation}-pull-{digest}",
        job_id=0,
        workload=replace(workload, command=(NO_COMMAND,), resources=RESOURCES, stop_grace_seconds=1, options=options),
        hosts=HostChoice(only=(node,)),
    )


def _manifest(spec: ContainerSpec, installation: str) -> Json:
    """With the installation's own label, it would be removed as a container that no attempt claims."""
    pod = pod_manifest(spec, installation)
    pod["metadata"]["labels"] |= {INSTALLATION_LABEL: "", LABEL: installation}
    return pod


def _await_image(client: Client, pod_id: PodId) -> None:
    began, pause = time.monotonic(), 0.1
    while (pod := client.find(pod_id.path())) and PodId.of(pod) == pod_id:
        state = states.read_state(pod)
        if state.failure == Failure.IMAGE_PULL:
            raise CannotRunError(state.message, Failure.IMAGE_PULL)
        if _got_past_pull(state):
            return
        patience = PULL_SECONDS if state.host else PLACEMENT_SECONDS
        if state.phase == Phase.ENDED or time.monotonic() - began > patience:
            raise MustWaitError(f"its Pod did not get the image: {state.message or f'{patience} s have passed'}")
        time.sleep(pause := min(1.5 * pause, 2.0))
    raise MustWaitError("its Pod was deleted")


def _got_past_pull(state: ContainerState) -> bool:
    return bool(state.image_digest) or NO_COMMAND in state.message


def _delete(client: Client, pod_id: PodId) -> None:
    client.delete(pod_id.path(), pod_id.uid, gracePeriodSeconds=0)
