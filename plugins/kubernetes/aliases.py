"""The further names of a Pod under its job's headless Service.

A Pod has one host name, so the others stand in an EndpointSlice of its own, which can be made only once the Pod has an
address. The job's Pods have the Service in their search path.
"""

import logging
from http import HTTPStatus

from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import ALIASES_ANNOTATION, NETWORK_LABEL, PodId, owned_by

logger = logging.getLogger(__name__)


def of(pod: Json) -> list[str]:
    return pod["metadata"].get("annotations", {}).get(ALIASES_ANNOTATION, "").split()


def rehearse(client: Client, pod: Json) -> None:
    """Raise now what the cluster would refuse once the Pod runs."""
    client.call("POST", _slices(PodId.of(pod)), _manifest(pod, "IPv4", []), dryRun="All")


def announce(client: Client, pod: Json) -> None:
    """Repeatable."""
    address = pod["status"]["podIP"]
    endpoints = [{"addresses": [address], "hostname": alias, "conditions": {"ready": True}} for alias in of(pod)]
    try:
        client.call("POST", _slices(PodId.of(pod)), _manifest(pod, "IPv6" if ":" in address else "IPv4", endpoints))
    except ApiError as error:
        if error.reason != "AlreadyExists":  # raising would keep resman from watching or stopping a Pod that runs
            logger.warning("The aliases of the Pod %s may not resolve: %s", PodId.of(pod).name, error)


def withdraw(client: Client, pod_id: PodId) -> None:
    """Its address may soon be another Pod's."""
    try:
        client.call("DELETE", f"{_slices(pod_id)}/{_name(pod_id)}")
    except ApiError as error:
        if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):  # then it goes with its Pod
            raise


def _slices(pod_id: PodId) -> str:
    return f"/apis/discovery.k8s.io/v1/namespaces/{pod_id.namespace}/endpointslices"


def _name(pod_id: PodId) -> str:
    return f"{pod_id.name}-{pod_id.uid[:8]}"


def _manifest(pod: Json, family: str, endpoints: list[Json]) -> Json:
    metadata = owned_by(pod)
    metadata["labels"] |= {
        "kubernetes.io/service-name": pod["metadata"]["labels"][NETWORK_LABEL],
        "endpointslice.kubernetes.io/managed-by": "resman",
    }
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": _name(PodId.of(pod)), **metadata},
        "addressType": family,
        "endpoints": endpoints,
    }
