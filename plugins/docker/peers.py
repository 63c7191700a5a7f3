"""How the members of a gang reach each other."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import Lock

from docker.errors import APIError, NotFound

from plugins.docker.attributes import DockerAttributes, HostAttributes
from plugins.docker.client import Client, describe_error
from plugins.docker.containers import INSTALLATION_LABEL, Json, shares_network
from plugins.docker.transport import machine_name
from plugins.errors import MustWaitError
from plugins.values import LOOPBACK, ContainerSpec, Gang

WITHOUT_ALIASES = (None, "default", "bridge")
NO_POOL_LEFT = ("non-overlapping", "fully subnetted")  # as older and newer engines put it
UNFINISHED = ["created", "running", "paused", "restarting"]


class GangNetwork:
    """The one network of an installation's gangs on an engine, which has only about 30 address pools."""

    def __init__(self, installation: str) -> None:
        self.name = f"resman-{installation}"
        self._installation = installation
        self._lock = Lock()
        self._joining = 0  # containers that are being created, which the engine does not list yet

    @contextmanager
    def kept_for(self, client: Client, spec: ContainerSpec) -> Iterator[None]:
        """Have the network exist while this container is created, if it is to join it."""
        if spec.workload.network != self.name:
            yield
            return
        with self._lock:
            if not self._find(client):
                self._create(client)
            self._joining += 1
        try:
            yield
        finally:
            with self._lock:
                self._joining -= 1

    def remove_if_idle(self, client: Client) -> None:
        with self._lock:
            if self._joining or not (networks := self._find(client)):
                return
            # The engine would remove it from under a container that has yet to start.
            if client.containers(all=True, filters={"network": self.name, "status": UNFINISHED}):
                return
            for network in networks:
                with suppress(NotFound):
                    client.remove_network(network["Id"])

    def _find(self, client: Client) -> list[Json]:
        own = client.networks(filters={"label": f"{INSTALLATION_LABEL}={self._installation}"})
        return [network for network in own if network["Name"] == self.name]

    def _create(self, client: Client) -> None:
        try:
            client.create_network(self.name, check_duplicate=True, labels={INSTALLATION_LABEL: self._installation})
        except APIError as error:
            if any(words in describe_error(error) for words in NO_POOL_LEFT):
                raise MustWaitError(
                    f"the engine has no addresses left for a network: {describe_error(error)}"
                ) from None
            raise


def introduce(spec: ContainerSpec, network: str, attributes: DockerAttributes, own: HostAttributes) -> ContainerSpec:
    """Tell a member of its peers. It goes on `network` unless it has one on which names resolve."""
    gang, workload = spec.gang, spec.workload
    if gang is None or workload.network == "none":
        return spec
    if workload.network == "host":
        return spec.with_peers(_host_addresses(gang, attributes, own))
    if shares_network(workload):
        return spec.with_peers([LOOPBACK] * gang.size)
    if workload.network in WITHOUT_ALIASES:
        spec = replace(spec, workload=replace(workload, network=network))
    return spec.with_peers(_alias(gang, replica) for replica in range(gang.size))


def networking_config(spec: ContainerSpec) -> Json:
    """The part of a request to create an introduced member that gives it its name."""
    if spec.gang is None or spec.workload.network == "none" or shares_network(spec.workload):
        return {}
    endpoint = {"Aliases": [_alias(spec.gang, spec.gang.replica)]}
    return {"NetworkingConfig": {"EndpointsConfig": {spec.workload.network: endpoint}}}


def _alias(gang: Gang, replica: int) -> str:
    return f"{gang.name}-{replica}"


def _host_addresses(gang: Gang, attributes: DockerAttributes, own: HostAttributes) -> list[str]:
    if len(set(gang.engines.values())) <= 1:
        return [LOOPBACK] * gang.size
    addresses = {host.engine_name: _address(host) for host in attributes.hosts}
    return [addresses.get(gang.engines.get(replica, ""), _address(own)) for replica in range(gang.size)]


def _address(host: HostAttributes) -> str:
    declared = host.publish_address
    return str(declared) if declared and not (declared.is_loopback or declared.is_unspecified) else machine_name(host)
