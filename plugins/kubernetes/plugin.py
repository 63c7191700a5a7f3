"""The Kubernetes plugin, as the web process knows it: what it accepts, and the cluster that it leads to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from plugins.attributes import check_host_paths, check_image_workload, parse_attributes, paths_of
from plugins.base import Engine, Plugin
from plugins.errors import RefusedError
from plugins.kubernetes.attributes import OBJECT_NAME, KubernetesAttributes, QueueAttributes
from plugins.values import Workload

ENV_NAME = re.compile(r"[ -<>-~]+")  # printable ASCII, except "="


class KubernetesPlugin(Plugin):
    has_workspaces = True
    starts_in_workspaces = True
    has_results = True
    takes_input = True
    runs_flows = True
    secret_paths = (("kubeconfig",),)
    attribute_paths = paths_of(KubernetesAttributes)
    queue_attribute_paths = paths_of(QueueAttributes)

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._attributes = parse_attributes(KubernetesAttributes, attributes)

    def check_queue(self, queue_attributes: Mapping[str, Any]) -> None:
        parse_attributes(QueueAttributes, queue_attributes)

    @classmethod
    def required_labels(cls, queue_attributes: Mapping[str, Any]) -> Mapping[str, str]:
        return queue_attributes.get("node_selector") or {}

    def prepare(self, workload: Workload, queue_attributes: Mapping[str, Any]) -> Workload:
        queue = parse_attributes(QueueAttributes, queue_attributes)
        check_image_workload(workload, "Kubernetes")
        if workload.network:
            raise RefusedError(
                f"Kubernetes cannot join the network {workload.network}: every Pod is on the cluster's own", ["network"]
            )
        for name in workload.env:
            if not ENV_NAME.fullmatch(name):
                raise RefusedError(
                    f"Kubernetes refuses the variable name {name!r}: use printable ASCII without '='", ["env"]
                )
        for mount in workload.mounts:
            if not mount.source.startswith("/") and not OBJECT_NAME.fullmatch(mount.source):
                raise RefusedError(
                    f"{mount.source!r} is neither an absolute path nor a claim's name "
                    "(lowercase letters, digits, '-' or '.')",
                    ["mounts"],
                )
        check_host_paths(workload.mounts, self._attributes.allowed_host_paths)
        return replace(workload, scope=queue.namespace or self._attributes.namespace or "", options=queue.options())

    def engines(self, installation: str) -> Sequence[Engine]:
        from plugins.kubernetes.engine import KubernetesEngine  # only workers pay for importing the client

        return [KubernetesEngine(self._attributes, installation)]
