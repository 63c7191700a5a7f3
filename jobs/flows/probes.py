"""Runs one health check over a channel to an op's port."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from threading import Timer
from urllib.parse import quote

import h11
from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from jobs.flows.ports import HealthCheck, HttpCheck, WebSocketCheck
from plugins.channels import Channel
from plugins.errors import RefusedError, UnreachableError

MAX_REPLY_BYTES = 1024**2
GREETING = b"ping"
URL_CHARACTERS = "!#$%&'()*+,/:;=?@[]~"
NO_REPLY = "got no reply"


def probe(connect: Callable[[], Channel], port: int, check: HealthCheck, seconds: float) -> str | None:
    """Return why the check failed, in words that quote no secret, or None if it passed.

    Raises `UnreachableError` if the engine gave no connection, which says nothing about the op.
    """
    try:
        channel = connect()
    except RefusedError as error:
        return f"got no connection ({error})"
    give_up_at, watchdog = time.monotonic() + seconds, Timer(seconds, channel.close)
    watchdog.daemon = True
    watchdog.start()
    try:
        with closing(channel):
            host = f"localhost:{port}"
            problem = _ask(channel, host, check) if isinstance(check, HttpCheck) else _converse(channel, host, check)
    except UnreachableError:
        problem = NO_REPLY
    finally:
        watchdog.cancel()
    return f"did not pass within {seconds:g} s" if problem and time.monotonic() >= give_up_at else problem


def _ask(channel: Channel, host: str, check: HttpCheck) -> str | None:
    http = h11.Connection(h11.CLIENT)
    try:
        channel.send(b"".join(http.send(part) or b"" for part in _request(host, check)))
    except (h11.LocalProtocolError, UnicodeError):
        return "has a header that HTTP does not allow"
    room = MAX_REPLY_BYTES
    try:
        while not isinstance(event := http.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                if not (output := channel.receive()) or (room := room - len(output.data)) < 0:
                    return NO_REPLY
                http.receive_data(output.data)
    except h11.RemoteProtocolError:
        return "got a reply that is not HTTP"
    if event.status_code == check.expected_status:
        return None
    return f"got the status {event.status_code}, not {check.expected_status}"


def _request(host: str, check: HttpCheck) -> tuple[h11.Request, h11.Data, h11.EndOfMessage]:
    headers, body = {"host": host, "user-agent": "resman", "connection": "close"}, b""
    if check.method in ("POST", "PUT") and check.body is not None:
        headers["content-type"] = "application/json"
        body = (check.body if isinstance(check.body, str) else json.dumps(check.body)).encode()
    headers |= {name.lower(): value.strip() for name, value in check.headers.items()}
    for framing in ("content-length", "transfer-encoding", "upgrade"):
        headers.pop(framing, None)
    if check.method in ("POST", "PUT"):
        headers["content-length"] = str(len(body))
    target = quote(f"/{check.path.partition('#')[0].removeprefix('/')}", URL_CHARACTERS)
    fields = [(name.encode(), value.encode()) for name, value in headers.items()]
    return h11.Request(method=check.method, target=target, headers=fields), h11.Data(data=body), h11.EndOfMessage()


def _converse(channel: Channel, host: str, check: WebSocketCheck) -> str | None:
    """A server may speak first or only when spoken to, so it is greeted and then heard out."""
    socket = ClientProtocol(parse_uri(f"ws://{host}/"), max_size=MAX_REPLY_BYTES)
    socket.send_request(socket.connect())
    expected, message, room = check.expected_response.encode(), b"", MAX_REPLY_BYTES
    while room >= 0:
        if outgoing := b"".join(socket.data_to_send()):
            channel.send(outgoing)
        if socket.close_expected() or not (output := channel.receive()):
            break
        room -= len(output.data)
        was_connecting = socket.state is State.CONNECTING
        socket.receive_data(output.data)
        if socket.handshake_exc:
            return "was refused a WebSocket"
        for event in socket.events_received():
            if isinstance(event, Frame) and event.opcode in DATA_OPCODES:
                message = (message if event.opcode is Opcode.CONT else b"") + event.data
            if expected in message:
                return None
        if was_connecting and socket.state is State.OPEN:
            socket.send_text(GREETING)
    return "got no message with the expected text" if message else NO_REPLY
