import sys
from ipaddress import IPv4Network

import pytest

from plugins.docker import subnets
from plugins.docker.attributes import DockerAttributes


@pytest.fixture
def free(tmp_path, monkeypatch):
    def free(routes=(), networks=(), host=(), **attributes):
        def word(address):
            return f"{int.from_bytes(address.packed, sys.byteorder):08X}"

        rows = [
            f"eth0 {word(each.network_address)} 0 0001 0 0 0 {word(each.netmask)}" for each in map(IPv4Network, routes)
        ]
        (table := tmp_path / "route").write_text("\n".join(["Iface Destination", *rows]))
        monkeypatch.setattr(subnets, "ROUTES", table)
        parsed = DockerAttributes(hosts=[{"name": "a", "url": "tcp://127.0.0.1", **dict(host)}], **attributes)
        listed = [{"IPAM": {"Config": None}}, *({"IPAM": {"Config": [{"Subnet": each}]}} for each in networks)]
        return [str(each) for each in subnets.Subnets(parsed, parsed.hosts[0]).free(listed)]

    return free


def test_the_default_ranges_hold_over_a_thousand_networks(free):
    assert len(set(free(routes=["0.0.0.0/0", "0.0.0.0/1"]))) == 1088


def test_no_default_subnet_can_hide_a_site_behind_the_default_route(free):
    sites = [*map(IPv4Network, ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"))]
    found = map(IPv4Network, free(routes=["0.0.0.0/0"]))
    assert [each for each in found if each.is_global or any(map(each.overlaps, sites))] == []


def test_routes_networks_and_the_engines_addresses_are_avoided(free):
    host = {"url": "tcp://198.19.12.7", "publish_address": "198.19.16.7"}
    found = free(routes=["198.19.1.0/24"], networks=["198.19.8.0/22", "fd00::/64", "198.19.24.0/21"], host=host)
    assert found[:3] == ["198.19.4.0/22", "198.19.20.0/22", "198.19.32.0/22"]


def test_only_a_chosen_range_may_lie_within_a_route(free):
    assert free(routes=["198.18.0.0/15"])[0] == "247.0.0.0/22"
    assert free(routes=["10.0.0.0/8", "10.9.0.0/24"], network_ranges=["10.9.0.0/21"]) == ["10.9.4.0/22"]


def test_a_hosts_ranges_replace_the_plugins(free):
    assert free(host={"network_ranges": ["10.8.0.0/22"]}, network_ranges=["10.9.0.0/16"]) == ["10.8.0.0/22"]
