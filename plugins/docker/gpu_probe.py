"""Finds an engine's GPUs by running `nvidia-smi` in a container, into which NVIDIA's toolkit puts it."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from threading import Lock, Thread

from docker.errors import APIError, NotFound

from plugins import nvidia
from plugins.docker import images
from plugins.docker.attributes import DockerAttributes
from plugins.docker.client import Client, describe_error
from plugins.docker.containers import Json
from plugins.errors import CannotRunError, UnreachableError
from plugins.values import Gpu

DEFAULT_IMAGE = "debian:12-slim"  # nvidia-smi needs glibc
LABEL = "resman.gpu-probe"
ALL_GPUS = [{"Driver": "nvidia", "Count": -1, "Capabilities": [["gpu", "utility"]]}]
FIRST_WAIT_SECONDS = 5
RUN_SECONDS = 30
POLL_SECONDS = 0.1
REPEAT_SECONDS, RETRY_SECONDS = 3600, 60
LEFT_OVER_SECONDS = 600
MAX_LINES = 300


@dataclass(frozen=True, slots=True)
class Finding:
    gpus: tuple[Gpu, ...] = ()
    warning: str = ""


class GpuProbe:
    """It runs in a thread of its own, since an engine whose description waited for a pull would count as silent."""

    def __init__(
        self, calling: Callable[[], AbstractContextManager[Client]], attributes: DockerAttributes, installation: str
    ) -> None:
        self._calling, self._attributes, self._installation = calling, attributes, installation
        self._lock = Lock()
        self._due_at = 0.0
        self._finding: Finding | None = None

    def latest(self, info: Json) -> Finding:
        """`info` is the engine's own description. Only the first probe is waited for, and not for long."""
        if not self._attributes.gpu_probe_image and not _has_toolkit(info):
            return Finding()
        with self._lock:
            if time.monotonic() >= self._due_at:
                self._due_at = float("inf")
                probing = Thread(target=self._probe, name="gpu-probe", daemon=True)
                probing.start()
                probing.join(0 if self._finding else FIRST_WAIT_SECONDS)
        return self._finding or Finding(warning="its GPUs are still being looked for")

    def _probe(self) -> None:
        pause = RETRY_SECONDS
        try:
            with self._calling() as client:
                try:
                    self._finding, pause = Finding(nvidia.parse_gpus(self._ask(client))), REPEAT_SECONDS
                except (CannotRunError, APIError) as error:
                    cause = describe_error(error) if isinstance(error, APIError) else error
                    self._finding = Finding(warning=f"its GPUs could not be read: {cause}")
        except UnreachableError:
            pause = 0  # which says nothing of the GPUs, so ask again once the engine answers
        finally:
            self._due_at = time.monotonic() + pause

    def _ask(self, client: Client) -> str:
        self._remove_left_overs(client)
        image = self._attributes.gpu_probe_image or DEFAULT_IMAGE
        request = _request(image, self._installation)
        try:
            probe = client.create_container_from_config(request)["Id"]
        except NotFound:
            images.pull_image(client, image, self._attributes.registries)
            probe = client.create_container_from_config(request)["Id"]
        try:
            client.start(probe)
            exit_code = _await_exit(client, probe)
            answer = client.logs(probe, tail=MAX_LINES).decode(errors="replace")
        finally:
            with suppress(APIError):  # then it is a left-over
                client.remove_container(probe, v=True, force=True)
        if exit_code:
            raise CannotRunError(f"nvidia-smi exited with code {exit_code}: {' '.join(answer.split())[:300]}")
        return answer

    def _remove_left_overs(self, client: Client) -> None:
        """Those of workers that died. A young one may be another worker's."""
        for probe in client.containers(all=True, filters={"label": f"{LABEL}={self._installation}"}):
            if probe["Created"] < time.time() - LEFT_OVER_SECONDS:
                with suppress(APIError):
                    client.remove_container(probe["Id"], v=True, force=True)


def _has_toolkit(info: Json) -> bool:
    devices = [device.get("ID", "") for device in info.get("DiscoveredDevices") or ()]
    return "nvidia" in (info.get("Runtimes") or ()) or any(each.startswith("nvidia.com/gpu") for each in devices)


def _await_exit(client: Client, probe: str) -> int:
    give_up_at = time.monotonic() + RUN_SECONDS
    while (state := client.inspect_container(probe)["State"])["Running"]:
        if time.monotonic() > give_up_at:
            raise CannotRunError(f"nvidia-smi gave no answer within {RUN_SECONDS} s")
        time.sleep(POLL_SECONDS)
    return state["ExitCode"]


def _request(image: str, installation: str) -> Json:
    return {
        "Image": image,
        "Entrypoint": list(nvidia.QUERY),
        "Labels": {LABEL: installation},
        "HostConfig": {
            "DeviceRequests": ALL_GPUS,
            "NetworkMode": "none",
            "CapDrop": ["ALL"],
            "LogConfig": {"Type": "json-file"},  # the engine's default may be one that cannot be read back
        },
    }
