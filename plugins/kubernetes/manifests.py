"""Describes an attempt as a Pod, and its ports as a Service."""

import re
from collections.abc import Iterable
from dataclasses import replace
from posixpath import normpath
from secrets import token_hex
from typing import NamedTuple, Self

from plugins import input_gate, workspaces
from plugins.kubernetes import first_line
from plugins.kubernetes.affinity import node_affinity
from plugins.kubernetes.client import Json
from plugins.values import ContainerSpec, Interaction, Link, Mount, PullPolicy, Resources, Workload

INSTALLATION_LABEL = "resman.installation"
JOB_LABEL = "resman.job"
ATTEMPT_LABEL = "resman.attempt"
OWNER_LABEL = "resman.owner"
GANG_LABEL = "resman.gang"
NETWORK_LABEL = "resman.network"
VOLUMES_LABEL = "resman.volumes"  # on those of a flow's Pods that have any
SECRET_ANNOTATION = "resman/secret"
ALIASES_ANNOTATION = "resman/aliases"
ENDED_ANNOTATION = "resman/ended"  # its deadline came after its command had ended, to stop a sidecar
DNS_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")
NODE = "kubernetes.io/hostname"
GATE = "resman/start"
MAIN = "main"
GPU = "nvidia.com/gpu"
VISIBLE_GPUS = "NVIDIA_VISIBLE_DEVICES"
SHM_PATH = "/dev/shm"
RESULT_PATH = "/dev/resman-result.json"  # not the usual /dev/termination-log, where some programs write why they ended
PULL_POLICIES = {PullPolicy.ALWAYS: "Always", PullPolicy.IF_MISSING: "IfNotPresent", PullPolicy.NEVER: "Never"}


def collection(namespace: str, kind: str) -> str:
    return f"/api/v1/namespaces/{namespace}/{kind}"


class PodId(NamedTuple):
    namespace: str
    name: str
    uid: str

    @classmethod
    def parse(cls, container_id: str) -> Self:
        return cls(*container_id.split("/"))

    @classmethod
    def of(cls, pod: Json) -> Self:
        return cls(*(pod["metadata"][field] for field in cls._fields))

    def path(self, kind: str = "pods") -> str:
        return f"{collection(self.namespace, kind)}/{self.name}"

    def __str__(self) -> str:
        return "/".join(self)


def pod_manifest(spec: ContainerSpec, installation: str) -> Json:
    spec = spec.with_result_file(RESULT_PATH)
    workload, options = first_line.printing_it(_gated(spec.workload)), spec.workload.options
    # With GPUs, the device plugin sets the variable, and a value here would override its choice.
    env = {name: value for name, value in workload.env.items() if name != VISIBLE_GPUS}
    if not workload.resources.gpus:
        env[VISIBLE_GPUS] = "void"
    volumes, mounts = _storage(workload)
    if workload.workspace:
        env[workspaces.VARIABLE] = workspaces.MOUNT_PATH
    # Random, so that a Secret of this name is this very Pod's, and never that of an earlier Pod of its name.
    secret = f"{spec.name}-{token_hex(4)}"
    container: Json = {
        "name": MAIN,
        "image": workload.image,
        "imagePullPolicy": PULL_POLICIES[workload.pull_policy],
        "command": _literal(workload.command),
        "args": _literal(workload.arguments),
        "env": [
            {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}
            if name in spec.secret_variables
            else {"name": name, "value": value}
            for name, value in zip(env, _literal(env.values()), strict=True)
        ],
        "workingDir": workspaces.working_dir(spec),
        "resources": _resources(workload.resources),
        "securityContext": _restricted(user) if (user := options.get("run_as_user")) else None,
        "volumeMounts": mounts,
        "ports": [{"containerPort": port} for port in dict.fromkeys(workload.ports)],
    }
    if spec.has_result_file:
        container["terminationMessagePath"] = RESULT_PATH
    if workload.interactive:
        has_terminal = workload.interactive == Interaction.TERMINAL
        container |= {"stdin": True, "tty": has_terminal, "stdinOnce": not has_terminal}
    pod: Json = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": spec.name,
            "labels": {
                INSTALLATION_LABEL: installation,
                OWNER_LABEL: spec.owner,
                JOB_LABEL: str(spec.job_id),
                ATTEMPT_LABEL: spec.name,
            },
            "annotations": {"kubectl.kubernetes.io/default-container": MAIN},
        },
        "spec": {
            "containers": [container],
            "volumes": volumes,
            "schedulingGates": [{"name": GATE}],
            "restartPolicy": "Never",
            "enableServiceLinks": False,
            "shareProcessNamespace": True,  # as process 1, a command would ignore SIGTERM and reap no orphans
            "terminationGracePeriodSeconds": max(workload.stop_grace_seconds, 1),  # 0 would let it vanish while it runs
            "automountServiceAccountToken": options.get("automount_service_account_token", False),
            "serviceAccountName": options.get("service_account"),
            "nodeSelector": options.get("node_selector"),
            "tolerations": options.get("tolerations"),
            "imagePullSecrets": [{"name": name} for name in options.get("image_pull_secrets", ())],
        },
    }
    if spec.secret_variables or workload.registry_login:
        pod["metadata"]["annotations"][SECRET_ANNOTATION] = secret
    if workload.registry_login:
        pod["spec"]["imagePullSecrets"].insert(0, {"name": secret})
    if gang := spec.gang:
        pod["metadata"]["labels"][GANG_LABEL] = gang.name
        pod["spec"] |= {"hostname": member_hostname(gang.replica), "subdomain": gang.name}
    if workload.workspace:
        pod["metadata"]["labels"][workspaces.LABEL] = workload.workspace
    elif workload.volumes:
        pod["metadata"]["labels"][VOLUMES_LABEL] = spec.link.network if spec.link else spec.name
    if workload.workspace or workload.volumes:
        pod["spec"] |= _sharing_claims(workload, pod["metadata"]["labels"])
    if nodes := node_affinity(spec.hosts):
        pod["spec"].setdefault("affinity", {})["nodeAffinity"] = nodes
    return pod


def _gated(workload: Workload) -> Workload:
    """Kubernetes does not tell an image's entrypoint, so a shell can go only before a command, or another shell."""
    if not workload.interactive:
        return workload
    if workload.command:
        return replace(workload, command=input_gate.gated("/bin/sh", workload.command, workload.interactive))
    words = workload.arguments
    if words and first_line.SHELL.fullmatch(words[0]):
        return replace(workload, arguments=input_gate.gated(words[0], words, workload.interactive))
    return workload


def add_link(pod: Json, link: Link, services_domain: str) -> None:
    """Put the Pod under its job's headless Service, and that Service on its search path."""
    pod["metadata"]["labels"][NETWORK_LABEL] = link.network
    search_path = {"searches": [f"{link.network}.{services_domain}"]}
    pod["spec"] |= {"hostname": link.host_name, "subdomain": link.network, "dnsConfig": search_path}
    if aliases := sorted(filter(DNS_LABEL.fullmatch, {alias.lower() for alias in link.aliases} - {link.host_name})):
        pod["metadata"]["annotations"][ALIASES_ANNOTATION] = " ".join(aliases)


def access_mode(workload: Workload) -> str:
    return workload.options.get("workspace_access_mode", "ReadWriteOnce")


def _sharing_claims(workload: Workload, labels: Json) -> Json:
    spec: Json = {}
    if access_mode(workload) == "ReadWriteOnce":  # only one node at a time can mount it
        family = workspaces.LABEL if workload.workspace else VOLUMES_LABEL
        helpers = [
            {"weight": 100, "podAffinityTerm": _beside(workspaces.LABEL, each.name)} for each in workload.volumes
        ]
        spec["affinity"] = {
            "podAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [_beside(family, labels[family])],
                "preferredDuringSchedulingIgnoredDuringExecution": helpers,
            }
        }
    if user := workload.options.get("run_as_user"):  # then no helper is root, to open the volume to all
        spec["securityContext"] = {"fsGroup": user, "fsGroupChangePolicy": "OnRootMismatch"}
    return spec


def _beside(label: str, value: str) -> Json:
    return {"labelSelector": {"matchLabels": {label: value}}, "topologyKey": NODE}


def member_hostname(replica: int) -> str:
    return f"replica-{replica}"


def owned_by(pod: Json) -> Json:
    """The metadata of an object that goes with the Pod."""
    pod_id = PodId.of(pod)
    labels = {key: pod["metadata"]["labels"][key] for key in (INSTALLATION_LABEL, JOB_LABEL, ATTEMPT_LABEL)}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod_id.name, "uid": pod_id.uid}
    return {"labels": labels, "ownerReferences": [owner]}


def service_manifest(pod: Json, workload: Workload) -> Json:
    metadata = owned_by(pod)
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": PodId.of(pod).name, **metadata},
        "spec": {
            "type": workload.options.get("service_type", "ClusterIP"),
            "selector": metadata["labels"],
            "ports": [{"name": f"port-{port}", "port": port} for port in dict.fromkeys(workload.ports)],
            "publishNotReadyAddresses": True,
        },
    }


def _literal(texts: Iterable[str]) -> list[str]:
    """The kubelet expands $(NAME), and reads $$ as $."""
    return [text.replace("$", "$$") for text in texts]


def _restricted(user: int) -> Json:
    """What the Pod Security Standard "restricted" demands."""
    return {
        "runAsUser": user,
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def _resources(resources: Resources) -> Json:
    limits, requests = {}, {}
    for name, unit, limit, share in (
        ("cpu", "m", resources.cpu_millis, resources.guaranteed_cpu_millis),
        ("memory", "", resources.memory_bytes, resources.guaranteed_memory_bytes),
        (GPU, "", resources.gpus, None),
    ):
        if limit:
            limits[name] = f"{limit}{unit}"
        if amounts := [amount for amount in (limit, share) if amount]:
            requests[name] = f"{min(amounts)}{unit}"
    return {"limits": limits, "requests": requests}


def _storage(workload: Workload) -> tuple[list[Json], list[Json]]:
    wanted = [*workload.mounts]
    wanted += [Mount(source=each.name, path=each.path, read_only=each.read_only) for each in workload.volumes]
    if workload.workspace:
        wanted.append(Mount(source=workload.workspace, path=workspaces.MOUNT_PATH))
    # One volume for each source: a Pod that names a claim twice never starts.
    sources = dict.fromkeys(mount.source for mount in wanted)
    names = {source: f"mount-{number}" for number, source in enumerate(sources)}
    volumes: list[Json] = [
        {"name": name, "hostPath": {"path": normpath(source)}}
        if source.startswith("/")
        else {"name": name, "persistentVolumeClaim": {"claimName": source}}
        for source, name in names.items()
    ]
    mounts: list[Json] = [
        {"name": names[mount.source], "mountPath": mount.path, "readOnly": mount.read_only} for mount in wanted
    ]
    if workload.shm_bytes and all(normpath(mount.path) != SHM_PATH for mount in wanted):
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": str(workload.shm_bytes)}})
        mounts.append({"name": "shm", "mountPath": SHM_PATH})
    return volumes, mounts
