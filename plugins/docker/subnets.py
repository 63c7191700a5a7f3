"""Chooses the subnets of resman's networks. The engine's own pools hold only about 30."""

import socket
import sys
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Network, ip_network
from pathlib import Path

from plugins.docker.attributes import SUBNET_PREFIX, DockerAttributes, HostAttributes
from plugins.docker.containers import Json
from plugins.docker.transport import machine_name

# A subnet hides whatever else has its addresses, and no route shows which private ranges a site uses. So these are
# reserved ones, which neither sites nor the internet route: for benchmarks (RFC 2544), and class E (RFC 1112).
DEFAULT_RANGES = (IPv4Network("198.19.0.0/16"), IPv4Network("247.0.0.0/12"))
ROUTES = Path("/proc/net/route")
WIDEST_ROUTE_PREFIX = 8  # a wider one is a default route, or a part of one


class Subnets:
    def __init__(self, attributes: DockerAttributes, host: HostAttributes) -> None:
        self._chosen = host.network_ranges or attributes.network_ranges
        self._host = host
        self._publish_address = host.publish_address or attributes.publish_address
        self.ranges: Sequence[IPv4Network] = self._chosen or DEFAULT_RANGES

    def free(self, networks: Iterable[Json]) -> Iterator[IPv4Network]:
        """Lowest first. Docker checks a subnet that it is given against its networks, but not against routes."""
        taken = [*_subnets_of(networks), *_addresses_of(machine_name(self._host), str(self._publish_address))]
        routes = _worker_routes()
        for whole in self.ranges:
            # An administrator who chose a range within a route knows that this part of it is unused.
            avoided = [route for route in routes if not (self._chosen and whole.subnet_of(route))]
            yield from _outside(whole, [*taken, *avoided])


def _outside(whole: IPv4Network, taken: Iterable[IPv4Network]) -> Iterator[IPv4Network]:
    """Halving keeps this quick when hundreds are taken."""
    overlapping = [each for each in taken if each.overlaps(whole)]
    if not overlapping:
        yield from whole.subnets(new_prefix=SUBNET_PREFIX)
    elif whole.prefixlen < SUBNET_PREFIX:
        for half in whole.subnets():
            yield from _outside(half, overlapping)


def _subnets_of(networks: Iterable[Json]) -> Iterator[IPv4Network]:
    for network in networks:
        for pool in (network.get("IPAM") or {}).get("Config") or ():
            if pool.get("Subnet") and isinstance(subnet := ip_network(pool["Subnet"], strict=False), IPv4Network):
                yield subnet


def _addresses_of(*names: str) -> Iterator[IPv4Network]:
    for name in names:
        try:
            yield from map(IPv4Network, socket.gethostbyname_ex(name)[2])
        except (OSError, UnicodeError):  # an IPv6 address, or a name that only ssh knows
            continue


def _worker_routes() -> list[IPv4Network]:
    """Docker's API does not tell the engine's. The worker is usually on that machine, or on a network beside it."""
    try:
        rows = [line.split() for line in ROUTES.read_text().splitlines()[1:]]
    except OSError:
        return []
    routes = (IPv4Network((int(row[1], 16).to_bytes(4, sys.byteorder), int(row[7], 16).bit_count())) for row in rows)
    return [route for route in routes if route.prefixlen >= WIDEST_ROUTE_PREFIX]
