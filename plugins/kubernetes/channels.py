"""Live connections into a Pod: a command's session, and a forwarded port."""

import json
from collections.abc import Sequence
from contextlib import suppress

from plugins.channels import END_OF_FILE, INTERRUPT, Channel, Output, Session, TerminalSize
from plugins.errors import RefusedError, UnreachableError
from plugins.kubernetes.connection import Connection
from plugins.kubernetes.execution import exec_query, read_exit_code
from plugins.kubernetes.manifests import MAIN, PodId
from plugins.kubernetes.sockets import V4, V5, Duplex, open_socket

STDIN, STDOUT, STDERR, STATUS, RESIZE, CLOSE = 0, 1, 2, 3, 4, 255
DATA = 0
PORT_BYTES = 2
LINGER_SECONDS, AWAITED_LINGER_SECONDS, ANSWERED_LINGER_SECONDS = 15, 60, 5
CANNOT_EXECUTE = 126  # as a shell, and Docker, say it


class PodStreams(Session):
    """A command's input and output."""

    def __init__(self, duplex: Duplex, terminal: TerminalSize | None) -> None:
        self._duplex, self._has_terminal = duplex, terminal is not None
        self._exit_code: int | None = None
        if terminal:
            self.resize(terminal)

    def receive(self) -> Output | None:
        while message := self._duplex.receive():
            channel, data = message
            if data and channel in (STDOUT, STDERR):
                return Output(data, is_error=channel == STDERR)
            if data and channel == STATUS:
                self._duplex.close()
                try:
                    self._exit_code = read_exit_code(data)
                except UnreachableError as error:
                    self._exit_code = CANNOT_EXECUTE if "exec failed" in str(error) else None
                    return Output(f"{error}\r\n".encode(), is_error=not self._has_terminal)
        return None

    def send(self, data: bytes) -> None:
        self._duplex.send(STDIN, data)

    def end_input(self) -> None:
        if self._duplex.protocol == V5:
            with suppress(UnreachableError):
                self._duplex.send(CLOSE, bytes([STDIN]))

    def resize(self, size: TerminalSize) -> None:
        if self._has_terminal:
            with suppress(UnreachableError):
                self._duplex.send(RESIZE, json.dumps({"Width": size.columns, "Height": size.rows}).encode())

    def exit_code(self) -> int | None:
        return self._exit_code


class PodSession(PodStreams):
    def __init__(
        self, connection: Connection, pod_id: PodId, command: Sequence[str], terminal: TerminalSize | None
    ) -> None:
        query = exec_query(MAIN, command, stdin=True, terminal=terminal is not None)
        super().__init__(Duplex(open_socket(connection, pod_id.path(), "exec", query, [V5, V4])), terminal)

    def close(self) -> None:
        """containerd neither hangs a terminal up nor kills its command, so it is asked to end as a typist would."""
        self._duplex.close(bytes([STDIN]) + INTERRUPT + END_OF_FILE if self._has_terminal else b"")


class ForwardedPort(Channel):
    """The node's runtime connects to the port on the Pod's loopback."""

    def __init__(self, connection: Connection, pod_id: PodId, port: int) -> None:
        self._duplex = Duplex(open_socket(connection, pod_id.path(), "portforward", {"ports": port}, [V4]))
        self._begun: set[int] = set()
        self._failure = b""  # in the runtime's words
        self._has_input_ended = self._has_given_up = False

    def receive(self) -> Output | None:
        while self._await_message() and (message := self._duplex.receive()):
            channel, data = message
            if channel not in self._begun:  # each channel first names its port
                self._begun.add(channel)
                data = data[PORT_BYTES:]
            if data and channel == DATA:
                return Output(data)
            if data:
                self._failure = data
                self.close()
        return None

    def send(self, data: bytes) -> None:
        self._duplex.send(DATA, data)

    def end_input(self) -> None:
        """The protocol cannot close one direction alone, so the server is told only when it has fallen silent."""
        self._has_input_ended = True

    def close(self) -> None:
        self._duplex.close()

    def _await_message(self) -> bool:
        silent_seconds = 0
        while not self._duplex.has_message(1):
            silent_seconds += self._has_input_ended
            if silent_seconds >= self._linger_seconds():
                self._has_given_up = True
                return False
        return True

    def _linger_seconds(self) -> int:
        return LINGER_SECONDS


class UsersPort(ForwardedPort):
    """It tells a connection that failed or was cut from one that the server closed."""

    def __init__(self, connection: Connection, pod_id: PodId, port: int) -> None:
        super().__init__(connection, pod_id, port)
        self._port = port
        self._is_awaited = False  # the client has asked and not been answered, or is being answered since its end

    def receive(self) -> Output | None:
        if output := super().receive():
            self._is_awaited = self._has_input_ended
        elif b"connection refused" in self._failure:
            raise RefusedError(f"nothing in the job listens on port {self._port}")
        elif self._has_given_up:
            raise UnreachableError(
                f"the server was silent for {self._linger_seconds()} s after the end of its input, "
                "of which Kubernetes cannot tell it"
            )
        elif self._failure or self._duplex.has_broken:
            raise UnreachableError("the connection to the job broke")
        return output

    def send(self, data: bytes) -> None:
        self._is_awaited = True
        super().send(data)

    def _linger_seconds(self) -> int:
        """A client that had its answer has most likely left, and its connection counts against the job's limit."""
        return AWAITED_LINGER_SECONDS if self._is_awaited else ANSWERED_LINGER_SECONDS
