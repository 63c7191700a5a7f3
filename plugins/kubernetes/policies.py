"""The NetworkPolicies that keep other owners' Pods out. They are made before the Pod that they guard can start."""

from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import INSTALLATION_LABEL, JOB_LABEL, OWNER_LABEL, PodId, owned_by


def isolate_owner(client: Client, pod: Json, **metadata: object) -> None:
    """Let only its owner's Pods, of any namespace, reach it.

    All of them share the policy. It is never deleted, as that could race with the next Pod's start. It is looked
    for each time, since one that someone else deleted would otherwise leave Pods open without a sign.
    """
    owner = {key: pod["metadata"]["labels"].get(key, "") for key in (INSTALLATION_LABEL, OWNER_LABEL)}
    name = "-".join(filter(None, ["resman", owner[INSTALLATION_LABEL], "owner", owner[OWNER_LABEL]]))
    rule = {"from": [{"namespaceSelector": {}, "podSelector": {"matchLabels": owner}}]}
    namespace = PodId.of(pod).namespace
    if not client.find(f"{_collection(namespace)}/{name}"):
        _create(client, namespace, {"name": name, "labels": owner, **metadata}, owner, [rule])


def open_pod(client: Client, pod: Json, ports: tuple[int, ...], *, to_its_job: bool = False) -> None:
    """Let anyone reach its published ports. The policy goes with the Pod.

    `to_its_job` is for a job whose earlier Pods have run since before Pods bore their owner's label.
    """
    pod_id, metadata = PodId.of(pod), owned_by(pod)
    rules: list[Json] = []
    if ports:
        rules.append({"ports": [{"protocol": "TCP", "port": port} for port in dict.fromkeys(ports)]})
    if to_its_job:
        job = {key: metadata["labels"][key] for key in (INSTALLATION_LABEL, JOB_LABEL)}
        rules.append({"from": [{"podSelector": {"matchLabels": job}}]})
    if rules:
        name = f"{pod_id.name}-{pod_id.uid[:8]}"
        _create(client, pod_id.namespace, {"name": name, **metadata}, metadata["labels"], rules)


def _collection(namespace: str) -> str:
    return f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"


def _create(client: Client, namespace: str, metadata: Json, selected: Json, rules: list[Json]) -> None:
    spec = {"podSelector": {"matchLabels": selected}, "policyTypes": ["Ingress"], "ingress": rules}
    manifest = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}
    try:
        client.call("POST", _collection(namespace), manifest)
    except ApiError:
        if not client.find(f"{_collection(namespace)}/{metadata['name']}"):  # else another call was first
            raise
