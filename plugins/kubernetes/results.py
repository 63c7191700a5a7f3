"""A container's result file, which is its termination message: the kubelet copies that into the Pod's status."""

from plugins.kubernetes.client import Json
from plugins.kubernetes.states import termination_message
from plugins.results import check_size

# The kubelet cuts a message to these without a word, so one that is exactly as long may not be whole.
CONTAINER_BYTES = 4096
POD_BYTES = 12 * 1024  # shared equally among its containers


def read(pod: Json) -> bytes:
    content = termination_message(pod).encode(errors="replace")
    containers = sum(len(pod["spec"].get(kind, ())) for kind in ("containers", "initContainers", "ephemeralContainers"))
    check_size(len(content), min(CONTAINER_BYTES, POD_BYTES // containers) - 1)
    return content
