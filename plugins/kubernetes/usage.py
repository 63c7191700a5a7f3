"""Reads what Pods use from their kubelet's summary, through the API server."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from http import HTTPStatus

from plugins.errors import NotMeasurableError, UnreachableError
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import MAIN, PodId
from plugins.values import Usage


def measure_nodes(client: Client, by_node: Mapping[str, Collection[str]]) -> Iterator[dict[str, Usage]]:
    """One call for each node. One that does not answer holds up none of the others."""
    failure = None
    for node, container_ids in by_node.items():
        try:
            summary = client.call("GET", f"/api/v1/nodes/{node}/proxy/stats/summary")
        except UnreachableError as error:
            if isinstance(error, ApiError) and error.code == HTTPStatus.FORBIDDEN:
                raise NotMeasurableError("the plugin's Kubernetes account may not get nodes/proxy") from None
            failure, summary = UnreachableError(f"the kubelet of {node} gives no statistics: {error}"), {}
        pods = {str(PodId(*(pod["podRef"][key] for key in PodId._fields))): pod for pod in summary.get("pods") or ()}
        yield {key: usage for key in container_ids if key in pods and (usage := read_usage(pods[key]))}
    if failure:
        raise failure


def read_usage(pod: Json) -> Usage | None:
    """None until the kubelet has measured the Pod's main container."""
    main: Json = next((each for each in pod.get("containers") or () if each["name"] == MAIN), {})
    cpu, memory, network = main.get("cpu") or {}, main.get("memory") or {}, pod.get("network") or {}
    if "usageCoreNanoSeconds" not in cpu or not memory.get("workingSetBytes"):
        return None
    return Usage(
        measured_at=datetime.fromisoformat(cpu["time"]),
        cpu_seconds=cpu["usageCoreNanoSeconds"] / 1e9,
        memory_bytes=memory["workingSetBytes"],
        disk_used_bytes=(pod.get("ephemeral-storage") or {}).get("usedBytes"),
        network_received_bytes=network.get("rxBytes"),
        network_sent_bytes=network.get("txBytes"),
    )
