"""How a container is put on the network of its job's own, without gaining a route that its queue does not give."""

from docker.errors import APIError

from plugins.docker.client import Client, describe_error
from plugins.docker.containers import Json
from plugins.errors import CannotRunError
from plugins.values import ContainerSpec, Workload

# The job's network takes their place. Docker lets no container on "host" join another.
REPLACED = (None, "default", "bridge", "host")


def is_internal(workload: Workload) -> bool:
    """Whether the job's network must have no route out, as the queue's network says where traffic may go."""
    if (workload.network or "").startswith("container:"):
        raise CannotRunError(f"a flow needs a network of its own, which it cannot have on {workload.network}")
    return workload.network not in REPLACED


def add_link(request: Json, spec: ContainerSpec) -> None:
    """Change a request to create the container."""
    if link := spec.link:
        request["Hostname"] = link.host_name
        request["HostConfig"]["NetworkMode"] = link.network
        request["NetworkingConfig"] = {"EndpointsConfig": {link.network: {"Aliases": [link.host_name, *link.aliases]}}}


def join_queue_network(client: Client, container_id: str, workload: Workload) -> None:
    """Before Docker 25 a container is created on one network only. Repeatable."""
    if workload.network in (*REPLACED, "none"):
        return
    try:
        client.connect_container_to_network(container_id, workload.network)
    except APIError as error:
        if "already" not in describe_error(error):
            raise
