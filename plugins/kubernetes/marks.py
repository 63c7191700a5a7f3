"""The installation's mark, as a ConfigMap in each namespace that it uses. The rights on ConfigMaps are optional."""

from http import HTTPStatus

from plugins.kubernetes.client import ApiError, Client
from plugins.kubernetes.manifests import collection


def read(client: Client, namespace: str, installation: str) -> str:
    try:
        found = client.find(f"{collection(namespace, 'configmaps')}/{_name(installation)}")
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        return ""
    return str((found or {}).get("data", {}).get("mark", ""))


def write(client: Client, namespace: str, installation: str, text: str) -> None:
    maps, name, data = collection(namespace, "configmaps"), _name(installation), {"data": {"mark": text}}
    try:
        client.call("PATCH", f"{maps}/{name}", data)
    except ApiError as error:
        if error.code != HTTPStatus.NOT_FOUND:
            raise
        client.call("POST", maps, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **data})


def _name(installation: str) -> str:
    return f"resman-mark-{installation}"
