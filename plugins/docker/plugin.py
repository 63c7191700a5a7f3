"""The Docker plugin, as the web process knows it: what it accepts, and which engines it leads to."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from plugins.attributes import check_host_paths, parse_attributes
from plugins.base import Engine, Plugin
from plugins.docker.attributes import DockerAttributes, HostAttributes
from plugins.docker.containers import MIN_MEMORY_BYTES, shares_network
from plugins.errors import RefusedError
from plugins.values import Workload

# The registry's rules for [server/]path[:tag][@digest].
_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_SERVER = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?"
IMAGE = re.compile(
    rf"(?:{_SERVER}/)?{_PATH_PART}(?:/{_PATH_PART})*(?::\w[\w.-]{{0,127}})?(?:@[a-z0-9]+:[0-9a-f]{{32,}})?", re.ASCII
)
VOLUME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]+")


class DockerPlugin(Plugin):
    secret_paths = (("registries", "*", "password"), ("hosts", "*", "tls", "key"))

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._attributes = parse_attributes(DockerAttributes, attributes)

    def prepare(self, workload: Workload, queue_attributes: Mapping[str, Any]) -> Workload:
        if not workload.image:
            raise RefusedError("Docker needs an image: set the runtime config's attributes.image", ["image"])
        if not IMAGE.fullmatch(workload.image):
            raise RefusedError(
                f"{workload.image!r} is not an image name: expected [server/]lowercase-path[:tag][@digest]", ["image"]
            )
        if workload.command and not workload.command[0]:
            raise RefusedError("the command's first word is empty", ["command"])
        if workload.working_dir and not workload.working_dir.startswith("/"):
            raise RefusedError(f"the working directory {workload.working_dir} must be absolute", ["working_dir"])
        memory_bytes = workload.resources.memory_bytes
        if memory_bytes is not None and memory_bytes < MIN_MEMORY_BYTES:
            raise RefusedError("Docker needs a memory limit of at least 6 MiB (0.006 GiB)", ["resources"])
        if workload.ports and workload.network != "host" and shares_network(workload):
            raise RefusedError(f"ports cannot be published from the network {workload.network}", ["ports"])
        if workload.ports and workload.network == "none":
            raise RefusedError("ports cannot be published without a network", ["ports"])
        for mount in workload.mounts:
            if not mount.source.startswith("/") and not VOLUME.fullmatch(mount.source):
                raise RefusedError(
                    f"{mount.source!r} is neither an absolute path nor a volume name "
                    "(two or more letters, digits, '_', '.' or '-')",
                    ["mounts"],
                )
        check_host_paths(workload.mounts, self._attributes.allowed_host_paths)
        return workload

    def engines(self, installation: str) -> Sequence[Engine]:
        from plugins.docker.engine import DockerEngine  # only workers pay for importing the SDK

        hosts = self._attributes.hosts or [HostAttributes()]
        return [DockerEngine(self._attributes, host, installation) for host in hosts]
