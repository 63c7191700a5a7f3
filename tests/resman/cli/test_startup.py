import resource
import socket
from contextlib import ExitStack

import pytest

from resman.cli import startup
from resman.local.ports import ListenError, free_port, listen

UNLIMITED = resource.RLIM_INFINITY


@pytest.mark.parametrize(
    ("soft", "hard", "kernel_allows", "expected"),
    [
        (1024, 524_288, 524_288, 65_536),
        (1024, 4096, 4096, 4096),
        (256, UNLIMITED, 24_576, 10_240),
        (256, UNLIMITED, 256, 256),
        (100_000, 524_288, 524_288, 100_000),
    ],
)
def test_the_limit_on_open_files_rises_as_far_as_it_may(monkeypatch, soft, hard, kernel_allows, expected):
    limits = [(soft, hard)]

    def set_limit(_, wanted):
        if wanted[0] > kernel_allows:
            raise ValueError("current limit exceeds maximum limit")
        limits.append(wanted)

    monkeypatch.setattr(resource, "getrlimit", lambda _: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    startup.allow_many_open_files()
    assert limits[-1] == (expected, hard)


def test_each_address_is_listened_on_once():
    port = free_port()
    with ExitStack() as cleanup:
        listeners = list(map(cleanup.enter_context, listen(["localhost", "127.0.0.1", "127.0.0.1"], port)))
        assert [each.getsockname() for each in listeners if each.family == socket.AF_INET] == [("127.0.0.1", port)]
        cleanup.enter_context(socket.create_connection(("127.0.0.1", port)))
        accepted = cleanup.enter_context(next(each for each in listeners if each.family == socket.AF_INET).accept()[0])
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(ListenError) as refusal:
            listen(["127.0.0.1"], port)
    assert str(refusal.value) == f"Cannot listen on 127.0.0.1:{port}: Address already in use."
