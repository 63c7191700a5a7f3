"""The Secret that holds what must not stand in a Pod's spec. It goes with its Pod, and resman never reads it."""

import json
from base64 import b64encode

from plugins.kubernetes.client import ApiError, Client, Json
from plugins.kubernetes.manifests import SECRET_ANNOTATION, PodId, collection, owned_by
from plugins.values import DOCKER_HUB, ContainerSpec, RegistryLogin, registry_key


def provide(client: Client, pod: Json, spec: ContainerSpec) -> None:
    """Repeatable. The Pod's gate keeps it from starting before this."""
    if not (name := pod["metadata"].get("annotations", {}).get(SECRET_ANNOTATION)):
        return
    values = {variable: spec.workload.env[variable] for variable in spec.secret_variables}
    if login := spec.workload.registry_login:
        values[".dockerconfigjson"] = _docker_config(login)
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, **owned_by(pod)},
        "type": "kubernetes.io/dockerconfigjson" if login else "Opaque",
        "immutable": True,
        "data": {key: _base64(value) for key, value in values.items()},
    }
    try:
        client.call("POST", collection(PodId.of(pod).namespace, "secrets"), secret)
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise


def _docker_config(login: RegistryLogin) -> str:
    server = "https://index.docker.io/v1/" if registry_key(login.server) == DOCKER_HUB else login.server
    return json.dumps({"auths": {server: {"auth": _base64(f"{login.username}:{login.password}")}}})


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()
