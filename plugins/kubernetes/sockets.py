"""WebSockets to a Pod, through the API server. Each message begins with the number of its channel."""

import select
import socket
import ssl
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from threading import Lock
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

from websocket import ABNF, WebSocket, WebSocketBadStatusException, WebSocketException, create_connection

from plugins.errors import RefusedError, UnreachableError
from plugins.kubernetes.connection import Connection

V4, V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"  # only the later one can close stdin
FRAME_BYTES = 32 * 1024
SILENCE_SECONDS = 60
POLL_MILLISECONDS = 1000
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)

Result = TypeVar("Result")


class ForbiddenError(RefusedError):
    """The worker's account lacks the right."""


def open_socket(
    connection: Connection, pod_path: str, action: str, query: Mapping[str, Any], protocols: Sequence[str]
) -> WebSocket:
    """`action` is the Pod's subresource. Raises `RefusedError` where trying again would not help."""
    url = f"ws{connection.url.removeprefix('http')}{pod_path}/{action}?{urlencode(query, doseq=True)}"
    try:
        return create_connection(
            url, SILENCE_SECONDS, subprotocols=list(protocols), redirect_limit=0, **connection.websocket_options()
        )
    except WebSocketBadStatusException as error:
        words = f"Kubernetes answered {error.status_code} to pods/{action}"
        if error.status_code == HTTPStatus.FORBIDDEN:
            raise ForbiddenError(f"{words}: the worker needs the rights get and create on it") from None
        raise (RefusedError if error.status_code in REFUSALS else UnreachableError)(words) from None
    except (WebSocketException, OSError) as error:
        raise UnreachableError(f"a call to pods/{action} broke off: {error}") from None


class Duplex:
    """An open WebSocket with no time limit, on which one thread may receive while others send or close."""

    def __init__(self, websocket: WebSocket) -> None:
        assert websocket.sock
        self.has_broken = False  # it ended without the other side's saying so
        self.protocol = websocket.getsubprotocol()
        self.descriptor = websocket.sock.fileno()
        self._websocket, self._sending = websocket, Lock()
        self._socket = _SharedSocket(websocket.sock)
        websocket.sock = cast(socket.socket, self._socket)

    def receive(self) -> tuple[int, bytes] | None:
        """The channel and its data, or None at the end."""
        try:
            if isinstance(message := self._websocket.recv(), bytes) and message:
                return message[0], message[1:]
        except (WebSocketException, OSError):
            self.has_broken = True
        self.close()
        return None

    def has_message(self, seconds: float) -> bool:
        """Whether a message, or the end, begins to arrive within so long."""
        return self._socket.is_readable(seconds)

    def send(self, channel: int, data: bytes) -> None:
        try:
            for start in range(0, len(data), FRAME_BYTES):
                with self._sending:
                    self._websocket.send_binary(bytes([channel]) + data[start : start + FRAME_BYTES])
        except (WebSocketException, OSError) as error:
            raise UnreachableError(f"the connection to the Pod has ended: {error}") from None

    def close(self, last_words: bytes = b"") -> None:
        """The last message, with its channel, is sent only if that takes no waiting."""
        is_between_frames = bool(last_words) and self._sending.acquire(blocking=False)
        self._socket.close(ABNF.create_frame(last_words, ABNF.OPCODE_BINARY).format() if is_between_frames else b"")
        if is_between_frames:
            self._sending.release()


class _SharedSocket:
    """OpenSSL lets one thread at a time use a connection, so each call is made under a lock, and waits outside it."""

    def __init__(self, inner: socket.socket) -> None:
        inner.setblocking(False)
        self._inner, self._lock = inner, Lock()

    def gettimeout(self) -> None:
        return None

    def is_readable(self, seconds: float) -> bool:
        poll = select.poll()
        with self._lock:
            if self._inner.fileno() < 0 or (isinstance(self._inner, ssl.SSLSocket) and self._inner.pending()):
                return True
            poll.register(self._inner, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def recv(self, size: int) -> bytes:
        return self._when_ready(lambda: self._inner.recv(size), select.POLLIN)

    def send(self, data: bytes) -> int:
        return self._when_ready(lambda: self._inner.send(data), select.POLLOUT)

    def close(self, last_bytes: bytes = b"") -> None:
        with self._lock:
            if last_bytes:
                with suppress(OSError):
                    self._inner.send(last_bytes)
            with suppress(OSError):
                self._inner.shutdown(socket.SHUT_RDWR)  # wakes those who wait
            self._inner.close()

    def _when_ready(self, call: Callable[[], Result], event: int) -> Result:
        while True:
            poll = select.poll()
            with self._lock:
                try:
                    return call()
                except ssl.SSLWantReadError:
                    poll.register(self._inner, select.POLLIN)
                except ssl.SSLWantWriteError:
                    poll.register(self._inner, select.POLLOUT)
                except BlockingIOError:
                    poll.register(self._inner, event)
            poll.poll(POLL_MILLISECONDS)  # not for ever: once closed, its number may be another socket's
