"""The network of a job's own, and the connections into it."""

from contextlib import closing
from dataclasses import replace

import pytest

from plugins.channels import TerminalSize
from plugins.conformance import IDLE, drain, eventually
from plugins.errors import CannotRunError, RefusedError
from plugins.values import Volume


@pytest.fixture
def api(docker_lab):
    return docker_lab.client.api


def left_of(api, link):
    """The filter takes any part of a name. Without the dash it would find a container whose random end begins alike."""
    return [*api.networks(names=[link.network]), *api.containers(all=True, filters={"name": f"{link.network}-"})]


def test_the_network_and_its_helper_go_once_no_container_needs_them(harness, api):
    link = harness.link("a", "0")
    server = harness.serve(link, "ours")
    harness.engine.connect(server, 8080).close()
    assert harness.listed().keys() == {server}
    waiting = harness.create(replace(harness.spec("hostname"), link=harness.link("a", "1")))
    harness.engine.remove(server)
    harness.engine.tidy("")
    assert len(left_of(api, link)) == 2
    harness.engine.start(waiting)
    harness.wait(waiting)
    harness.engine.tidy("")
    assert left_of(api, link) == []
    assert harness.output(waiting).decode() == f"{link.network}-1\n"
    harness.engine.remove(harness.serve(link, "again"))
    assert left_of(api, link) == []


@pytest.mark.parametrize(("network", "is_internal"), [(None, False), ("host", False), ("none", True)])
def test_the_jobs_network_leads_out_only_if_the_queues_does(harness, api, network, is_internal):
    link = harness.link("a", "0")
    container_id = harness.start_linked(link, f"httpd -p 8080; echo ready; {IDLE}", network=network)
    harness.wait_for_output(container_id, b"ready")
    assert api.inspect_container(container_id)["NetworkSettings"]["Networks"].keys() == {link.network}
    assert api.inspect_network(link.network)["Internal"] == is_internal
    harness.engine.connect(container_id, 8080).close()


@pytest.mark.parametrize(("network", "is_internal"), [(None, False), ("none", True)])
def test_a_network_that_another_worker_took_for_idle_is_made_again(harness, api, network, is_internal):
    link = harness.link("a", "0")
    container_id = harness.create(replace(harness.spec(IDLE, network=network), link=link))
    api.remove_network(link.network)
    harness.engine.start(container_id)
    joined = api.inspect_container(container_id)["NetworkSettings"]["Networks"][link.network]
    assert link.host_name in joined["Aliases"]
    assert api.inspect_network(link.network)["Internal"] == is_internal


def test_a_queues_own_network_is_joined_too(harness, api):
    link, name = harness.link("a", "0"), f"test-{harness.installation}"
    spec = replace(harness.spec(IDLE, network=name), link=link)
    with pytest.raises(CannotRunError, match="not found"):
        harness.engine.start(harness.create(spec))
    api.create_network(name)
    spec = replace(spec, name=f"{spec.name}-2")
    try:
        container_id = harness.create(spec)
        assert harness.create(spec) == container_id
        harness.engine.start(container_id)
        networks = api.inspect_container(container_id)["NetworkSettings"]["Networks"]
        assert networks.keys() == {link.network, name}
        assert harness.state(container_id).ip_address == networks[link.network]["IPAddress"]
        assert api.inspect_network(link.network)["Internal"]
    finally:
        harness.close()
        api.remove_network(name)


def test_what_cannot_be_linked_or_mounted_is_refused(harness):
    with pytest.raises(CannotRunError, match="cannot have on container:vpn"):
        harness.start_linked(harness.link("a", "0"), "true", network="container:vpn")
    with pytest.raises(CannotRunError, match="was removed"):
        harness.start("true", volumes=(Volume(name=f"resman-{harness.installation}-absent", path="/data"),))
    with pytest.raises(RefusedError, match="not on a network of its job's own"):
        harness.engine.connect(harness.start(IDLE), 80)


def test_connections_are_independent_and_leave_no_process(harness, api):
    link = harness.link("a", "0")
    server, helper = harness.serve(link, "ours"), f"{link.network}-helper"
    with pytest.raises(RefusedError, match=r"port 8081: .*refused"):
        harness.engine.connect(server, 8081)
    api.kill(helper)
    with closing(harness.engine.connect(server, 8080)) as kept:
        harness.engine.connect(server, 8080).close()
        kept.send(b"GET /name HTTP/1.0\r\n\r\n")
        kept.end_input()
        assert drain(kept)[0].endswith(b"ours\n")
    eventually(lambda: len(api.top(helper)["Processes"]) == 2, "only the helper's shell and its sleep")


def test_an_answer_comes_while_the_server_stays_silent_after_it(harness):
    script = "nc -l -p 7000 -e sh & until netstat -ltn | grep -q 7000; do sleep 0.05; done; echo ready; wait"
    server = harness.start_linked(harness.link("a", "0"), script)
    harness.wait_for_output(server, b"ready")
    with closing(harness.engine.connect(server, 7000)) as channel:
        for number in range(50):
            channel.send(b"echo $((%d + 1))\n" % number)
            assert channel.receive().data == b"%d\n" % (number + 1)


def test_a_missing_helper_image_is_named(connect, docker_lab):
    harness = connect(helper_image=f"{docker_lab.registry}/nothing:1")
    with pytest.raises(RefusedError, match="helper_image: cannot pull"):
        harness.engine.connect(harness.serve(harness.link("a", "0"), "ours"), 8080)


def test_closing_a_terminal_ends_its_shell(harness, api):
    container_id = harness.start("exec sleep 1000")
    before = len(api.top(container_id)["Processes"])
    with closing(harness.engine.execute(container_id, ["sh"], TerminalSize(80, 24))) as session:
        drain(session, until=b"# ")
        assert len(api.top(container_id)["Processes"]) == before + 1
    eventually(lambda: len(api.top(container_id)["Processes"]) == before, "the shell to end")
