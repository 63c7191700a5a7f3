import json
import socket
from contextlib import suppress

import pytest
from starlette.requests import Request
from starlette.responses import Response

from jobs.flows.ports import HttpCheck, WebSocketCheck
from jobs.flows.probes import probe
from plugins.channels import Channel, Output
from plugins.errors import RefusedError, UnreachableError
from tests.support.servers import answering, mirror_app, serving


class SocketChannel(Channel):
    """A stand-in for an engine's channel."""

    def __init__(self, port):
        self._socket = socket.create_connection(("127.0.0.1", port))

    def receive(self):
        with suppress(OSError):
            return Output(data) if (data := self._socket.recv(65536)) else None

    def send(self, data):
        self._socket.sendall(data)

    def end_input(self):
        self._socket.shutdown(socket.SHUT_WR)

    def close(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


def http(**fields):
    return HttpCheck(
        **{"type": "http", "path": "/", "method": "GET", "expected_status": 200, "continuous": False} | fields
    )


def websocket(expected):
    return WebSocketCheck(type="websocket", expected_response=expected, continuous=False)


def run(port, check, seconds=30):
    return probe(lambda: SocketChannel(port), 8080, check, seconds)


@pytest.fixture(scope="module")
def mirror():
    with serving(mirror_app()) as port:
        yield port


def test_only_the_expected_status_passes(mirror):
    assert run(mirror, http(path="/?status=418", expected_status=418)) is None
    assert run(mirror, http(path="/?status=201")) == "got the status 201, not 200"


def test_the_request_is_as_the_check_describes_it():
    seen = []

    async def app(scope, receive, send):
        request = Request(scope, receive)
        seen.append((request.method, scope["raw_path"], await request.body(), request.headers.get("x-key")))
        await Response()(scope, receive, send)

    checks = [
        http(method="POST", path="a b/é", body={"a": [1]}, headers={"X-Key": "k", "Content-Length": "1"}),
        http(method="PUT", body="as it is"),
        http(method="DELETE", body="never sent"),
    ]
    with serving(app) as port:
        assert [run(port, check) for check in checks] == [None] * 3
    assert seen == [
        ("POST", b"/a%20b/%C3%A9", json.dumps({"a": [1]}).encode(), "k"),
        ("PUT", b"/", b"as it is", None),
        ("DELETE", b"/", b"", None),
    ]


@pytest.mark.parametrize("expected", ["", "cookie", "ping"], ids=["handshake", "first word", "answer"])
def test_a_websocket_passes_on_any_message_with_the_text(mirror, expected):
    assert run(mirror, websocket(expected)) is None


def test_a_websocket_that_says_other_things_fails_in_time(mirror):
    assert run(mirror, websocket("pong"), seconds=0.3) == "did not pass within 0.3 s"


@pytest.mark.parametrize(
    ("reply", "check", "problem"),
    [
        (b"", http(), "got no reply"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", http(), "got a reply that is not HTTP"),
        (b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n", http(), None),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", websocket(""), "was refused a WebSocket"),
        (b"", websocket(""), "got no reply"),
    ],
)
def test_odd_servers(reply, check, problem):
    with answering(reply) as server:
        assert run(server.port, check) == problem


def test_a_silent_server_fails_in_time():
    with answering(b"", hang_up=False) as server:
        assert run(server.port, http(), seconds=0.1) == "did not pass within 0.1 s"


def test_a_refusal_fails_the_check_but_an_absent_engine_does_not():
    def raising(error):
        def connect():
            raise error

        return connect

    assert probe(raising(RefusedError("no right")), 80, http(), 1) == "got no connection (no right)"
    with pytest.raises(UnreachableError):
        probe(raising(UnreachableError("away")), 80, http(), 1)
