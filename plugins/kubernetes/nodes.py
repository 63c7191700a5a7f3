"""Reads the cluster's nodes as hosts."""

from http import HTTPStatus

from kubernetes.utils import parse_quantity

from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import GPU
from plugins.values import Gpu, HostInfo

WHOLE_CLUSTER = HostInfo(name="cluster")  # of unknown size, so the scheduler alone decides what fits


def read_hosts(client: Client) -> tuple[HostInfo, ...]:
    try:
        hosts = tuple(_host(node) for node in client.items("/api/v1/nodes") if _takes_pods(node))
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        hosts = ()
    return hosts or (WHOLE_CLUSTER,)


def _takes_pods(node: Json) -> bool:
    ready = any((each["type"], each["status"]) == ("Ready", "True") for each in node["status"].get("conditions", ()))
    return ready and not node["spec"].get("unschedulable")


def _host(node: Json) -> HostInfo:
    offer, labels = node["status"].get("allocatable", {}), node["metadata"].get("labels", {})
    model, mebibytes = labels.get(f"{GPU}.product", ""), labels.get(f"{GPU}.memory", "")
    vram_gb = int(mebibytes) / 1024 if mebibytes.isdecimal() else None
    gpu_count = int(parse_quantity(offer.get(GPU, 0)))
    return HostInfo(
        name=node["metadata"]["name"],
        cpu_millis=int(parse_quantity(offer.get("cpu", 0)) * 1000),
        memory_bytes=int(parse_quantity(offer.get("memory", 0))),
        gpus=tuple(Gpu(id=str(number), name=model, vram_gb=vram_gb) for number in range(gpu_count)),
    )
