"""Finds the storage that a new queue's workspaces can claim."""

from http import HTTPStatus

from plugins.kubernetes.client import ApiError, Client
from plugins.values import QueueSuggestion

DEFAULT_MARK = "storageclass.kubernetes.io/is-default-class"
UNTIL_THEN = "Until then, a job with files or outputs waits for a volume."


def suggest_queue(client: Client) -> QueueSuggestion:
    try:
        classes = [each["metadata"] for each in client.items("/apis/storage.k8s.io/v1/storageclasses")]
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        return QueueSuggestion(advice=("Workspaces need a default storage class, which resman may not look up.",))
    if any(each.get("annotations", {}).get(DEFAULT_MARK) == "true" for each in classes):
        return QueueSuggestion()
    names = [each["name"] for each in classes]
    if len(names) == 1:
        return QueueSuggestion(attributes={"workspace_storage_class": names[0]})
    if names:
        advice = f"No storage class is the default. Set the queue's workspace_storage_class to {' or '.join(names)}."
    else:
        advice = "The cluster has no storage class. Add a default one."
    return QueueSuggestion(advice=(f"{advice} {UNTIL_THEN}",))
