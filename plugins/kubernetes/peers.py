"""The headless Service through which the members of a gang find each other.

Every member's Pod owns it, so the cluster deletes it with the last of them, whatever becomes of the worker.
"""

from http import HTTPStatus
from threading import Lock

from plugins.errors import UnreachableError
from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import GANG_LABEL, INSTALLATION_LABEL, JOB_LABEL, PodId, collection, member_hostname
from plugins.values import ContainerSpec, Gang

TRIES = 5


def introduce(spec: ContainerSpec) -> ContainerSpec:
    if not (gang := spec.gang):
        return spec
    return spec.with_peers(f"{member_hostname(replica)}.{gang.name}" for replica in range(gang.size))


class GangServices:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = Lock()  # members are created side by side, and would keep overtaking each other

    def join(self, pod: Json, gang: Gang) -> None:
        for _ in range(TRIES):
            try:
                with self._lock:
                    return self._join(pod, gang)
            except ApiError as error:
                if error.code not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    raise
        raise UnreachableError(f"the Service {gang.name} kept changing")

    def _join(self, pod: Json, gang: Gang) -> None:
        pod_id = PodId.of(pod)
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod_id.name, "uid": pod_id.uid}
        services = collection(pod_id.namespace, "services")
        if not (service := self._client.find(f"{services}/{gang.name}")):
            self._client.call("POST", services, _manifest(pod, gang, owner))
            return
        owners = service["metadata"].get("ownerReferences", [])
        if all(each["uid"] != pod_id.uid for each in owners):
            change = {"resourceVersion": service["metadata"]["resourceVersion"], "ownerReferences": [*owners, owner]}
            self._client.call("PATCH", f"{services}/{gang.name}", {"metadata": change})


def _manifest(pod: Json, gang: Gang, owner: Json) -> Json:
    labels = {key: pod["metadata"]["labels"][key] for key in (INSTALLATION_LABEL, JOB_LABEL, GANG_LABEL)}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": gang.name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": True},
    }
