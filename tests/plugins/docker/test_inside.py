"""Interactive containers, and forwarded ports."""

import secrets
from contextlib import closing

import pytest

from plugins.channels import TerminalSize
from plugins.conformance import IDLE, eventually
from plugins.conformance.harness import drain
from plugins.docker.logs import PIECE_BYTES, parse_terminal_records
from plugins.errors import RefusedError, UnreachableError
from plugins.values import Interaction

TIME = b"2030-01-31T12:00:00.000000001Z"


def test_a_terminal_follows_the_entrypoint_and_has_its_size_from_the_start(harness, docker_lab):
    api, image = docker_lab.client.api, f"entrypoint-{secrets.token_hex(4)}"
    base = api.create_container(docker_lab.image, "true")
    api.commit(base, image, changes='ENTRYPOINT ["stty"]\nCMD ["size"]')
    api.remove_container(base)
    try:
        container_id = harness.start("", image=image, command=(), interactive=Interaction.TERMINAL)
        with closing(harness.engine.attach(container_id, TerminalSize(100, 30), is_first=True)) as session:
            assert drain(session) == (b"30 100\r\n", b"")
        assert (harness.wait(container_id).exit_code, harness.output(container_id)) == (0, b"30 100\r\n")
        harness.engine.remove(container_id)
    finally:
        api.remove_image(image, force=True)


def test_a_closed_connection_leaves_no_relay_and_the_helper_goes_with_its_job(harness, docker_lab):
    api, container_id = docker_lab.client.api, harness.start("echo ready; nc -ll -p 9000 -e sleep 300")
    harness.wait_for_output(container_id, b"ready")

    def helpers():
        return [each for each in api.containers() if each["HostConfig"]["NetworkMode"] == f"container:{container_id}"]

    def has_relay():
        return any("dd" in row[-1] for row in api.top(helpers()[0])["Processes"])

    with closing(harness.engine.forward(container_id, 9000)):
        assert has_relay()
    eventually(lambda: not has_relay(), "the relay to end")
    with closing(harness.engine.forward(container_id, 9000)) as cut:
        api.exec_start(api.exec_create(helpers()[0], ["sh", "-c", "kill $(pidof dd)"]))
        with pytest.raises(UnreachableError, match="broke"):  # it must not pass for the server's close
            drain(cut)
    harness.engine.remove(container_id)
    assert helpers() == []


def test_no_port_is_forwarded_from_the_hosts_network(harness):
    with pytest.raises(RefusedError, match="shares the network host"):
        harness.engine.forward(harness.start(IDLE, network="host"), 9000)


@pytest.mark.parametrize("block_bytes", [7, PIECE_BYTES, 10**6])
def test_a_terminals_log_is_cut_into_its_records(block_bytes):
    long = b"x" * PIECE_BYTES
    pieces = [b"one\r\n", TIME + b" printed\r\n", long, b"old engine\r", b"\n", long, long, b"end\r\n", b"# "]
    body = b"".join(TIME + b" " + each for each in pieces)
    records = parse_terminal_records(body[at : at + block_bytes] for at in range(0, len(body), block_bytes))
    assert [(time, data) for _, time, data in records] == [(TIME, each) for each in pieces]
