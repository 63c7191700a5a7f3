"""What workspaces need on this cluster: storage to claim, and an image for their helper Pods."""

import re
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus

from plugins.kubernetes.client import ApiError, Client
from plugins.values import HostInfo, Suggestion

DEFAULT_MARK = "storageclass.kubernetes.io/is-default-class"
UNTIL_THEN = "Until then, a job with files or outputs waits for a volume."
LIBRARY = "docker.io/library/"
OLD_BUSYBOX = re.compile(r"busybox:1\.([12]?[0-9]|3[0-4])\b")


def suggest_setup(client: Client, hosts: Sequence[HostInfo], helper_image: str) -> Suggestion:
    return replace(_storage(client), plugin_attributes=_helper(hosts, helper_image))


def _helper(hosts: Sequence[HostInfo], usual: str) -> dict[str, str]:
    """Nodes that all hold another BusyBox may be unable to pull the usual one."""
    held = [{name.removeprefix(LIBRARY) for name in host.images} for host in hosts]
    if not held or any(usual in each for each in held):
        return {}
    others = [name for name in set.intersection(*held) if name.startswith("busybox:") and not OLD_BUSYBOX.match(name)]
    return {"helper_image": max(others)} if others else {}


def _storage(client: Client) -> Suggestion:
    try:
        classes = [each["metadata"] for each in client.items("/apis/storage.k8s.io/v1/storageclasses")]
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        return Suggestion(advice=("Workspaces need a default storage class, which resman may not look up.",))
    if any(each.get("annotations", {}).get(DEFAULT_MARK) == "true" for each in classes):
        return Suggestion()
    names = [each["name"] for each in classes]
    if len(names) == 1:
        return Suggestion(queue_attributes={"workspace_storage_class": names[0]})
    if names:
        advice = f"No storage class is the default. Set the queue's workspace_storage_class to {' or '.join(names)}."
    else:
        advice = "The cluster has no storage class. Add a default one."
    return Suggestion(advice=(f"{advice} {UNTIL_THEN}",))
