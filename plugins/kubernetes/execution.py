"""Runs a command in a Pod's container, over the API server's WebSocket. It must know how much to read of stdin."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from websocket import WebSocket, WebSocketException

from plugins.errors import RefusedError, UnreachableError
from plugins.kubernetes.client import Json
from plugins.kubernetes.connection import Connection
from plugins.kubernetes.sockets import FRAME_BYTES, V4, open_socket
from plugins.shell import MAX_COMPLAINT_BYTES, SILENCE_SECONDS

STDIN, STDOUT, STDERR, STATUS = b"\0", b"\1", b"\2", b"\3"


class Execution:
    def __init__(self, socket: WebSocket) -> None:
        self.exit_code: int | None = None
        self._socket = socket
        self._complaint = b""

    @property
    def complaint(self) -> str:
        """The beginning of stderr."""
        return self._complaint.decode(errors="replace").strip()

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), FRAME_BYTES):
            self._socket.send_binary(STDIN + data[start : start + FRAME_BYTES])

    def output(self) -> Iterator[bytes]:
        """Yield stdout until the command has ended, and `exit_code` is set."""
        while self.exit_code is None:
            frame = self._socket.recv()
            if not isinstance(frame, bytes):
                raise UnreachableError("the connection to the Pod closed before its command ended")
            channel, data = frame[:1], frame[1:]
            if channel == STDOUT and data:
                yield data
            elif channel == STDERR:
                self._complaint = (self._complaint + data)[:MAX_COMPLAINT_BYTES]
            elif channel == STATUS and data:
                self.exit_code = read_exit_code(data)


@contextmanager
def execute(
    connection: Connection, pod_path: str, container: str, command: Sequence[str], *, stdin: bool = False
) -> Iterator[Execution]:
    try:
        socket = open_socket(connection, pod_path, "exec", exec_query(container, command, stdin=stdin), [V4])
    except RefusedError as error:  # the helper may be back, or the right granted, by the next try
        raise UnreachableError(str(error)) from None
    try:
        with closing(socket):
            socket.settimeout(SILENCE_SECONDS)
            yield Execution(socket)
    except (WebSocketException, OSError) as error:
        raise UnreachableError(f"an exec in Kubernetes broke off: {error}") from None


def exec_query(container: str, command: Sequence[str], *, stdin: bool, terminal: bool = False) -> Json:
    return {"command": command} | stream_query(container, stdin=stdin, terminal=terminal)


def stream_query(container: str, *, stdin: bool, terminal: bool) -> Json:
    streams = {"stdin": stdin, "stdout": True, "stderr": not terminal, "tty": terminal}
    return {"container": container} | {name: str(on).lower() for name, on in streams.items()}


def read_exit_code(report: bytes) -> int:
    status = json.loads(report)
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise UnreachableError(f"Kubernetes could not run a command in the Pod: {status.get('message', '')[:500]}")
