"""The Pods through which files reach a claim. One serves a workspace until it has been idle for a while."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import Lock, Timer

from plugins.errors import MustWaitError, UnreachableError
from plugins.kubernetes import states
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import PodId, collection, pod_manifest
from plugins.kubernetes.refusals import create_error
from plugins.values import ContainerSpec, Phase, Resources, Workload
from plugins.workspaces import LABEL, OWNER_LABEL

IDLE_SECONDS = 30
START_SECONDS = 60
LIFE_SECONDS = 6 * 3600  # in case its worker dies
RESOURCES = Resources(
    cpu_millis=1000, memory_bytes=128 * 1024**2, guaranteed_cpu_millis=10, guaranteed_memory_bytes=16 * 1024**2
)


class Helpers:
    def __init__(self, client: Client, image: str, installation: str) -> None:
        self._client, self._image, self._installation = client, image, installation
        self._lock = Lock()
        self._users: Counter[str] = Counter()
        self._idle: dict[str, Timer] = {}

    @contextmanager
    def running(self, namespace: str, workload: Workload) -> Iterator[str]:
        """Yield the Pod's path."""
        path = _path(namespace, workload.workspace)
        with self._lock:
            self._users[path] += 1
            if timer := self._idle.pop(path, None):
                timer.cancel()
        try:
            self._await_start(namespace, path, workload)
            yield path
        finally:
            with self._lock:
                self._users -= Counter([path])
                if not self._users[path]:
                    timer = self._idle[path] = Timer(IDLE_SECONDS, self._retire, [path])
                    timer.daemon = True
                    timer.start()

    def remove(self, namespace: str, workspace: str) -> None:
        self._delete(_path(namespace, workspace))

    def close(self) -> None:
        for path in list(self._idle):
            self._retire(path)

    def _retire(self, path: str) -> None:
        with self._lock, suppress(UnreachableError):  # then it goes with its claim
            if timer := self._idle.pop(path, None):
                timer.cancel()
                self._delete(path)

    def _delete(self, path: str) -> None:
        if pod := self._client.find(path):
            self._client.delete(path, PodId.of(pod).uid, gracePeriodSeconds=0)

    def _await_start(self, namespace: str, path: str, workload: Workload) -> None:
        give_up_at, pause, cause = time.monotonic() + START_SECONDS, 0.05, ""
        while time.monotonic() < give_up_at:
            if pod := self._client.find(path):
                state = states.read_state(pod)
                if state.phase == Phase.RUNNING:
                    return
                cause = state.message or cause
                if state.phase == Phase.ENDED:
                    self._delete(path)
            else:
                try:
                    self._client.call("POST", collection(namespace, "pods"), self._manifest(path, workload))
                except ApiError as error:
                    if not self._client.find(path):
                        raise create_error(error) from None
            time.sleep(pause := min(1.5 * pause, 0.5))
        raise MustWaitError(f"the workspace's helper Pod has not started: {cause or 'Kubernetes gave no reason'}")

    def _manifest(self, path: str, workload: Workload) -> Json:
        """It is placed like the job's own Pods, but has none of their variables, mounts or credentials."""
        helper = Workload(
            image=self._image,
            command=("sleep", str(LIFE_SECONDS)),
            resources=RESOURCES,
            stop_grace_seconds=1,
            workspace=workload.workspace,
        )
        options = {**workload.options, "automount_service_account_token": False}
        spec = ContainerSpec(name=path.rpartition("/")[2], job_id=0, workload=replace(helper, options=options))
        pod = pod_manifest(spec, self._installation)
        pod["metadata"]["labels"] = {OWNER_LABEL: self._installation, LABEL: workload.workspace}
        del pod["spec"]["schedulingGates"]
        return pod


def _path(namespace: str, workspace: str) -> str:
    return f"{collection(namespace, 'pods')}/{workspace}-files"
