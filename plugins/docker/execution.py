"""Commands inside a running container."""

import time
from collections.abc import Sequence
from contextlib import suppress

from plugins.channels import END_OF_FILE, INTERRUPT, Output, Session, TerminalSize
from plugins.docker.client import CALL_ERRORS, Client, describe_error
from plugins.docker.wire import Wire
from plugins.errors import UnreachableError

READ_BYTES = 64 * 1024
EXIT_SECONDS = 5  # the engine may end the output a moment before it notes the exit
POLL_SECONDS = 0.02


class Streams(Session):
    """A command's input and output, on a connection that the engine has given over to them."""

    def __init__(self, wire: Wire, terminal: TerminalSize | None) -> None:
        self._wire, self._has_terminal = wire, terminal is not None
        if terminal:
            self.resize(terminal)

    def receive(self) -> Output | None:
        if self._has_terminal:
            data = self._wire.receive(READ_BYTES)
            return Output(data) if data else None
        return self._wire.receive_frame()

    def send(self, data: bytes) -> None:
        try:
            self._wire.send(data)
        except OSError as error:
            raise UnreachableError(f"the connection to Docker broke: {describe_error(error)}") from None

    def end_input(self) -> None:
        if not self._has_terminal:
            self._wire.end_input()
            return
        with suppress(OSError):
            self._wire.send(END_OF_FILE)  # Docker would cut a terminal's output along with its input


class Execution(Streams):
    def __init__(self, client: Client, container: str, command: Sequence[str], terminal: TerminalSize | None) -> None:
        self._client, has_terminal = client, terminal is not None
        self._id = client.exec_create(container, list(command), stdin=True, tty=has_terminal)["Id"]
        path = f"/v{client.api_version}/exec/{self._id}/start"
        super().__init__(Wire.upgrade(client.new_connection(), path, {"Detach": False, "Tty": has_terminal}), terminal)

    def close(self) -> None:
        if self._has_terminal:
            self._wire.offer(INTERRUPT + END_OF_FILE)  # Docker can neither hang a terminal up nor kill its command
        self._wire.close()

    def resize(self, size: TerminalSize) -> None:
        if self._has_terminal:
            with suppress(*CALL_ERRORS):  # it has ended, which `receive` tells
                self._client.exec_resize(self._id, height=size.rows, width=size.columns)

    def exit_code(self) -> int | None:
        deadline = time.monotonic() + EXIT_SECONDS
        with suppress(*CALL_ERRORS):
            while (found := self._client.exec_inspect(self._id))["Running"] and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            return None if found["Running"] else found["ExitCode"]
        return None
