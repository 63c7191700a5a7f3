"""The network of each owner, on a real engine whose firewall is on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from ipaddress import IPv4Network

import pytest

from plugins.conformance import IDLE
from plugins.docker.client import Client
from plugins.docker.subnets import DEFAULT_RANGES, Subnets
from plugins.errors import MustWaitError
from plugins.values import Gang

SERVE = f"mkdir /tmp/www; echo page > /tmp/www/index.html; httpd -p 8080 -h /tmp/www; echo ready; {IDLE}"
FETCH = 'for place; do (timeout 3 wget -qO /dev/null "http://$place/" && echo "$place") 2>/dev/null & done; wait'


@pytest.fixture
def api(docker_lab):
    return docker_lab.client.api


def create(harness, owner, script="true", gang=None, **changes):
    return harness.create(replace(harness.spec(script, **changes), owner=owner, gang=gang))


def serve(harness, owner, **changes):
    harness.engine.start(container_id := create(harness, owner, SERVE, **changes))
    harness.wait_for_output(container_id, b"ready")
    return container_id


def reached(harness, owner, places):
    harness.engine.start(container_id := create(harness, owner, FETCH, arguments=tuple(places)))
    harness.wait(container_id)
    return set(harness.output(container_id).decode().split())


def place_of(api, container_id):
    (network,) = api.inspect_container(container_id)["NetworkSettings"]["Networks"].values()
    return f"{network['IPAddress']}:8080"


def network_of(api, container_id):
    return api.inspect_container(container_id)["HostConfig"]["NetworkMode"]


def subnets_of(api, harness):
    networks = api.networks(filters={"label": f"resman.installation={harness.installation}"})
    return sorted(IPv4Network(each["IPAM"]["Config"][0]["Subnet"]) for each in networks)


@pytest.mark.parametrize("addresses", [str(each) for each in DEFAULT_RANGES])
def test_another_owner_reaches_only_published_ports(connect, api, docker_lab, addresses):
    harness = connect(publish_address=docker_lab.node_ip, network_ranges=[addresses])
    plain = serve(harness, "1", ports=(8080,))
    member = serve(harness, "1", gang=Gang(name="gang", size=2, replica=0))
    op = harness.serve(link := harness.link("a", "0", "op"), "page")
    (endpoint,) = harness.state(plain).endpoints
    published = f"{endpoint.host}:{endpoint.host_port}"
    owners = {place_of(api, plain), place_of(api, member), "gang-0:8080"}
    flows = {f"{place}/name?" for place in (place_of(api, op), f"{link.host_name}:8080", "op:8080")}
    places = {published, *owners, *flows}
    with ThreadPoolExecutor() as pool:
        same, other = pool.map(lambda owner: reached(harness, owner, places), "12")
    assert same == {published, *owners}
    assert other == {published}


def test_the_gateway_of_the_default_network_still_leads_to_the_machine(connect, api):
    """That is where `resman up --container-host` listens."""
    gateway = api.inspect_network("bridge")["IPAM"]["Config"][0]["Gateway"]
    harness = connect(publish_address=gateway)
    (endpoint,) = harness.state(serve(harness, "1", ports=(8080,))).endpoints
    assert reached(harness, "2", [place := f"{gateway}:{endpoint.host_port}"]) == {place}


def test_a_queues_own_network_is_kept(harness, api):
    for network in ("bridge", "host", "none"):
        assert network_of(api, create(harness, "1", network=network)) == network
    assert subnets_of(api, harness) == []
    member = create(harness, "1", gang=Gang(name="gang", size=2, replica=0), network="bridge")
    assert network_of(api, member) == f"resman-{harness.installation}-owner-1"


def test_a_start_on_a_network_in_use_costs_no_further_call(harness, monkeypatch):
    create(harness, "1")
    harness.engine.tidy("")
    calls, send = [], Client.send

    def record(client, request, **options):
        calls.append(request.path_url.partition("?")[0].rpartition("/")[2])
        return send(client, request, **options)

    monkeypatch.setattr(Client, "send", record)
    harness.engine.start(create(harness, "1", gang=Gang(name="gang", size=2, replica=0)))
    assert calls == ["create", "start"]


def test_a_network_goes_when_idle_and_comes_back_when_needed(connect, api):
    harness, neighbour = connect(), connect()
    waiting = create(harness, "1")
    for each in (harness, neighbour):
        each.engine.start(ended := create(each, "2"))
        each.wait(ended)
    harness.engine.tidy("")
    assert (len(subnets_of(api, harness)), len(subnets_of(api, neighbour))) == (1, 1)
    api.remove_network(network_of(api, waiting))  # as a prune would
    for container_id in (waiting, create(harness, "2")):
        harness.engine.start(container_id)
        state = harness.wait(container_id)
        assert (state.exit_code, state.failure) == (0, None)


def test_many_idle_networks_go_over_several_sweeps(harness, api, monkeypatch):
    for owner in "12":
        harness.engine.remove(create(harness, owner))
    monkeypatch.setattr("plugins.docker.networks.REMOVAL_SECONDS", 0)
    for left in (1, 0):
        harness.engine.tidy("")
        assert len(subnets_of(api, harness)) == left


def test_workers_that_race_make_one_network_for_an_owner(harness, api, monkeypatch):
    """Each is offered other subnets, so that only the name is contested."""
    free, offsets = Subnets.free, {}

    def staggered(subnets, networks):
        return list(free(subnets, networks))[offsets.setdefault(subnets, 30 * len(offsets)) :]

    monkeypatch.setattr(Subnets, "free", staggered)
    specs = [replace(harness.spec("true"), owner=owner) for owner in "11112222"]
    with ExitStack() as stack, ThreadPoolExecutor(len(specs)) as pool:
        engines = [stack.enter_context(closing(harness.new_engine())) for _ in specs]
        list(pool.map(lambda engine, spec: engine.create(spec), engines, specs))
    assert len(subnets_of(api, harness)) == 2


def test_a_subnet_that_was_just_taken_is_passed_over(connect, api, monkeypatch):
    harness, neighbour, free = connect(), connect(), Subnets.free
    create(neighbour, "1")
    taken = subnets_of(api, neighbour)
    monkeypatch.setattr(Subnets, "free", lambda subnets, networks: [*taken, *free(subnets, networks)])
    create(harness, "1")
    (subnet,) = subnets_of(api, harness)
    assert any(map(subnet.subnet_of, DEFAULT_RANGES))
    assert [subnet] != taken


def test_a_full_range_gives_up_idle_networks_and_then_waits(connect, api):
    harness = connect(network_ranges=["10.213.248.0/21"])
    harness.wait(harness.start_linked(harness.link("a", "0"), "true"))
    for owner in "12":
        create(harness, owner)
    assert subnets_of(api, harness) == [IPv4Network("10.213.248.0/22"), IPv4Network("10.213.252.0/22")]
    with pytest.raises(MustWaitError, match=r"all of 10.213.248.0/21 is taken .*network_ranges"):
        create(harness, "3")


def test_a_gang_from_before_the_upgrade_stays_together(harness, api):
    gang = Gang(name="gang", size=2, replica=0)
    first = serve(harness, "", gang=gang)
    retried = replace(harness.spec("true"), owner="1", gang=replace(gang, replica=1))
    with closing(harness.new_engine()) as upgraded:
        assert network_of(api, upgraded.create(retried)) == network_of(api, first) == f"resman-{harness.installation}"
        other = upgraded.create(replace(retried, name=f"{retried.name}-2", job_id=2))
    assert network_of(api, other) == f"resman-{harness.installation}-owner-1"


def test_the_engines_mtu_is_kept(harness, api, monkeypatch):
    option, networks = "com.docker.network.driver.mtu", Client.networks

    def with_small_mtu(client):
        """A stand-in for an engine that was started with --mtu."""
        return [each | {"Options": {option: "1400"}} if each["Name"] == "bridge" else each for each in networks(client)]

    monkeypatch.setattr(Client, "networks", with_small_mtu)
    container_id = harness.start("cat /sys/class/net/eth0/mtu")
    harness.wait(container_id)
    assert harness.output(container_id) == b"1400\n"
