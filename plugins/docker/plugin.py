"""The Docker plugin, as the web process knows it: what it accepts, and which engines it leads to."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from plugins.attributes import check_host_paths, check_image_workload, parse_attributes, paths_of
from plugins.base import Engine, Plugin
from plugins.docker.attributes import DockerAttributes, HostAttributes
from plugins.docker.containers import MIN_MEMORY_BYTES, shares_network
from plugins.errors import RefusedError
from plugins.values import Workload

VOLUME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]+")


class DockerPlugin(Plugin):
    has_workspaces = True
    starts_in_workspaces = True
    has_results = True
    takes_input = True
    separates_streams = True
    runs_flows = True
    shares_gpus = True
    secret_paths = (("registries", "*", "password"), ("hosts", "*", "tls", "key"))
    attribute_paths = paths_of(DockerAttributes)
    queue_attribute_paths = ()

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._attributes = parse_attributes(DockerAttributes, attributes)

    def prepare(self, workload: Workload, queue_attributes: Mapping[str, Any]) -> Workload:
        check_image_workload(workload, "Docker")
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
