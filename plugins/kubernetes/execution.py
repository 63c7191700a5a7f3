"""Runs a command in a Pod's container, over the API server's WebSocket."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from urllib.parse import urlencode

from websocket import WebSocket, WebSocketBadStatusException, WebSocketException, create_connection

from plugins.errors import UnreachableError
from plugins.kubernetes.connection import Connection

PROTOCOL = "v4.channel.k8s.io"  # it cannot close stdin, so a command must know how much to read
STDIN, STDOUT, STDERR, STATUS = b"\0", b"\1", b"\2", b"\3"
FRAME_BYTES = 32 * 1024
SILENCE_SECONDS = 60
MAX_COMPLAINT_BYTES = 1000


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
                self.exit_code = _exit_code(data)


@contextmanager
def execute(
    connection: Connection, pod_path: str, container: str, command: Sequence[str], *, stdin: bool = False
) -> Iterator[Execution]:
    query = {
        "container": container,
        "command": command,
        "stdin": str(stdin).lower(),
        "stdout": "true",
        "stderr": "true",
    }
    url = f"ws{connection.url.removeprefix('http')}{pod_path}/exec?{urlencode(query, doseq=True)}"
    try:
        socket = create_connection(
            url, SILENCE_SECONDS, subprotocols=[PROTOCOL], redirect_limit=0, **connection.websocket_options()
        )
        with closing(socket):
            yield Execution(socket)
    except WebSocketBadStatusException as error:
        hint = ": the worker needs the rights get and create on pods/exec" if error.status_code == 403 else ""
        raise UnreachableError(f"Kubernetes answered {error.status_code} to an exec{hint}") from None
    except (WebSocketException, OSError) as error:
        raise UnreachableError(f"an exec in Kubernetes broke off: {error}") from None


def _exit_code(report: bytes) -> int:
    status = json.loads(report)
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise UnreachableError(f"Kubernetes could not run a command in the Pod: {status.get('message', '')[:500]}")
