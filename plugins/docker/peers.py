"""How the members of a gang reach each other."""

from plugins.docker.attributes import DockerAttributes, HostAttributes
from plugins.docker.containers import Json, shares_network
from plugins.docker.transport import machine_name
from plugins.values import LOOPBACK, ContainerSpec, Gang


def introduce(spec: ContainerSpec, attributes: DockerAttributes, own: HostAttributes) -> ContainerSpec:
    """Tell a member of its peers. It already has its network."""
    gang, workload = spec.gang, spec.workload
    if gang is None or workload.network == "none":
        return spec
    if workload.network == "host":
        return spec.with_peers(_host_addresses(gang, attributes, own))
    if shares_network(workload):
        return spec.with_peers([LOOPBACK] * gang.size)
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
