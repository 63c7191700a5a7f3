from dataclasses import replace

import pytest

from plugins.docker import peers
from plugins.docker.attributes import DockerAttributes
from plugins.values import ContainerSpec, Gang, Phase, Workload
from tests.support.waiting import wait_for


def member(harness, script="true"):
    return replace(harness.spec(script), gang=Gang(name="gang", size=2, replica=0))


def test_the_network_stays_only_while_a_member_needs_it(harness, docker_lab):
    def networks():
        harness.engine.tidy("")
        return docker_lab.client.api.networks(names=[f"resman-{harness.installation}"])

    for _ in range(2):
        container_id = harness.create(member(harness))
        assert len(networks()) == 1
        harness.engine.start(container_id)
        wait_for(lambda it=container_id: harness.engine.inspect(it).phase == Phase.ENDED, "its end")
        assert harness.engine.inspect(container_id).exit_code == 0
        assert networks() == []


@pytest.mark.parametrize(
    ("network", "engines", "names", "aliased_on"),
    [
        ("overlay", "ab", "gang-0,gang-1", ["overlay"]),
        ("host", "aa", "127.0.0.1,127.0.0.1", []),
        ("host", "ba", "192.0.2.2,a.test", []),
        ("container:other", "aa", "127.0.0.1,127.0.0.1", []),
        ("none", "aa", None, []),
    ],
)
def test_names_suit_the_network(network, engines, names, aliased_on):
    hosts = [{"name": "a", "url": "ssh://a.test"}, {"name": "b", "url": "ssh://b.test", "publish_address": "192.0.2.2"}]
    attributes = DockerAttributes(hosts=hosts)
    gang = Gang(name="gang", size=2, replica=1, engines=dict(enumerate(engines)))
    spec = ContainerSpec(name="member", job_id=1, workload=Workload(network=network), gang=gang)
    spec = peers.introduce(spec, attributes, attributes.hosts[0])
    assert spec.workload.env.get("RESMAN_PEERS") == names
    endpoints = peers.networking_config(spec).get("NetworkingConfig", {}).get("EndpointsConfig", {})
    assert endpoints == {name: {"Aliases": ["gang-1"]} for name in aliased_on}
