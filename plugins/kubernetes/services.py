"""The Service that publishes a Pod's ports."""

from http import HTTPStatus

from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import PodId, collection, service_manifest
from plugins.values import Endpoint, Workload


def publish(client: Client, pod: Json, workload: Workload) -> None:
    pod_id = PodId.of(pod)
    if existing := client.find(pod_id.path("services")):
        if _is_owned_by(existing, "uid", pod_id.uid):
            return
        if _is_owned_by(existing, "name", pod_id.name):  # left by an earlier Pod, and not yet collected
            client.delete(pod_id.path("services"), existing["metadata"]["uid"])
    try:
        client.call("POST", collection(pod_id.namespace, "services"), service_manifest(pod, workload))
    except ApiError as error:
        if error.code != HTTPStatus.CONFLICT or not _find(client, pod_id):
            raise


def withdraw(client: Client, pod_id: PodId) -> None:
    try:
        if service := _find(client, pod_id):
            client.delete(pod_id.path("services"), service["metadata"]["uid"])
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:  # then it goes with its Pod
            raise


def read_endpoints(client: Client, pod: Json, publish_address: str | None) -> tuple[Endpoint, ...]:
    pod_id = PodId.of(pod)
    if not (service := _find(client, pod_id)):
        return ()
    balancer = (service["status"].get("loadBalancer", {}).get("ingress") or [{}])[0]
    balancer_host = balancer.get("hostname") or balancer.get("ip")
    node = publish_address or pod["status"].get("hostIP", "")
    inner_host = f"{pod_id.name}.{pod_id.namespace}.svc"
    return tuple(
        Endpoint(port=port["port"], host=node, host_port=port["nodePort"])
        if port.get("nodePort") and not balancer_host
        else Endpoint(port=port["port"], host=balancer_host or inner_host, host_port=port["port"])
        for port in service["spec"]["ports"]
    )


def _find(client: Client, pod_id: PodId) -> Json | None:
    service = client.find(pod_id.path("services"))
    return service if service and _is_owned_by(service, "uid", pod_id.uid) else None


def _is_owned_by(service: Json, field: str, value: str) -> bool:
    return any(owner[field] == value for owner in service["metadata"].get("ownerReferences", ()))
