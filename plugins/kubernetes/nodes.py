"""Reads the cluster's nodes as hosts."""

from http import HTTPStatus

from kubernetes.utils import parse_quantity

from plugins import nvidia
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import GPU
from plugins.values import Gpu, HostInfo

WHOLE_CLUSTER = HostInfo(name="cluster")  # of unknown size, so the scheduler alone decides what fits
BARRING_CONDITIONS = ("DiskPressure", "PIDPressure", "NetworkUnavailable")  # the scheduler shuns a node with one


def read_hosts(client: Client) -> tuple[HostInfo, ...]:
    try:
        hosts = tuple(map(describe_node, client.items("/api/v1/nodes")))
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        hosts = ()
    # With no node that takes Pods, only a waiting Pod makes an autoscaler add one.
    return (*hosts, WHOLE_CLUSTER) if all(host.problem for host in hosts) else hosts


def describe_node(node: Json) -> HostInfo:
    offer, labels = node["status"].get("allocatable", {}), node["metadata"].get("labels", {})
    conditions = {each["type"]: each for each in node["status"].get("conditions", ())}
    model, vram_gb = labels.get(f"{GPU}.product", ""), nvidia.vram_gb(labels.get(f"{GPU}.memory", ""))
    gpu_count = int(parse_quantity(offer.get(GPU, 0)))
    return HostInfo(
        name=node["metadata"]["name"],
        cpu_millis=int(parse_quantity(offer.get("cpu", 0)) * 1000),
        memory_bytes=int(parse_quantity(offer.get("memory", 0))),
        gpus=tuple(Gpu(id=str(number), name=model, vram_gb=vram_gb) for number in range(gpu_count)),
        labels=labels,
        images=tuple(sorted({name for image in node["status"].get("images") or () for name in _names(image)})),
        problem=_problem(node, conditions),
        silent=conditions.get("Ready", {}).get("status") == "Unknown",
    )


def _names(image: Json) -> list[str]:
    names = image.get("names") or []
    return [name for name in names if "@" not in name] or names


def _problem(node: Json, conditions: dict[str, Json]) -> str:
    if (ready := conditions.get("Ready", {})).get("status") != "True":
        return f"the node is not ready: {ready.get('message') or 'it has not said why'}"
    if barring := [kind for kind in BARRING_CONDITIONS if conditions.get(kind, {}).get("status") == "True"]:
        return f"the node reports {' and '.join(barring)}"
    return "the node is cordoned in Kubernetes" if node["spec"].get("unschedulable") else ""
