"""A session with an interactive container's own command, whose end is the container's."""

import time
from contextlib import suppress
from threading import Lock

from plugins.base import Engine
from plugins.channels import Output, Session, TerminalSize
from plugins.errors import PluginError
from plugins.values import Phase

EXIT_SECONDS = 30  # a runtime ends the output some time before it notes the exit
POLL_SECONDS = 0.1


class OwnCommand(Session):
    def __init__(self, engine: Engine, container_id: str, terminal: TerminalSize | None, *, is_first: bool) -> None:
        self._engine, self._container_id = engine, container_id
        self._session = engine.attach(container_id, terminal, is_first=is_first)
        self._closing = Lock()
        self._is_closed = False
        self._awaits_input = terminal is None

    def receive(self) -> Output | None:
        return self._session.receive()

    def send(self, data: bytes) -> None:
        self._session.send(data)

    def end_input(self) -> None:
        self._awaits_input = False
        self._session.end_input()

    def resize(self, size: TerminalSize) -> None:
        self._session.resize(size)

    def exit_code(self) -> int | None:
        give_up_at = time.monotonic() + EXIT_SECONDS
        while not self._is_closed and time.monotonic() < give_up_at:
            state = self._engine.inspect(self._container_id)
            if state is None or state.phase is Phase.ENDED:
                self._awaits_input = False
                return state.exit_code if state else None
            time.sleep(POLL_SECONDS)
        return None

    def close(self) -> None:
        """The command would take a broken pipe for the end of its input, and succeed on a part of it."""
        with self._closing:
            if self._awaits_input and not self._is_closed:
                with suppress(PluginError):
                    self._engine.stop(self._container_id, force=True)
            self._is_closed = True
            self._session.close()
