"""The worker's ends of a process's input and output."""

import os
import select
import termios
from abc import abstractmethod
from contextlib import suppress
from threading import Lock

from plugins.channels import END_OF_FILE, Output, Session, TerminalSize
from plugins.errors import UnreachableError

READ_BYTES = 64 * 1024
WAKE_MILLISECONDS = 200  # to notice a `close`, or an exit that leaves the output open


class Streams(Session):
    """No call on a descriptor waits, and each is made under the lock, so that `close` is safe from any thread."""

    def __init__(self, writer: int, outputs: dict[int, bool], *, has_terminal: bool) -> None:
        """It takes the descriptors over. `outputs` says of each whether it is stderr."""
        self._lock = Lock()
        self._input: int | None = writer
        self._outputs, self._has_terminal = outputs, has_terminal
        for descriptor in (writer, *outputs):
            os.set_blocking(descriptor, False)

    @abstractmethod
    def _has_exited(self) -> bool: ...

    def receive(self) -> Output | None:
        while True:
            exited = self._has_exited()
            with self._lock:
                if output := self._read():
                    return output
                if exited or not self._outputs:
                    return None
                waiter = select.poll()
                for descriptor in self._outputs:
                    waiter.register(descriptor, select.POLLIN)
            waiter.poll(WAKE_MILLISECONDS)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            with self._lock:
                if self._input is None or self._has_exited():
                    raise UnreachableError("the command takes no more input")
                try:
                    rest = rest[os.write(self._input, rest) :]
                    continue
                except BlockingIOError:
                    waiter = select.poll()
                    waiter.register(self._input, select.POLLOUT)
                except OSError as error:
                    raise UnreachableError(f"the command takes no more input: {error.strerror}") from None
            waiter.poll(WAKE_MILLISECONDS)

    def end_input(self) -> None:
        if self._has_terminal:
            with suppress(UnreachableError):
                self.send(END_OF_FILE)
            return
        with self._lock:
            self._close_input()

    def close(self) -> None:
        with self._lock:
            self._close_input()
            while self._outputs:
                os.close(self._outputs.popitem()[0])

    def resize(self, size: TerminalSize) -> None:
        with self._lock:
            if self._has_terminal and self._input is not None:
                termios.tcsetwinsize(self._input, (size.rows, size.columns))

    def _read(self) -> Output | None:
        for descriptor, is_error in list(self._outputs.items()):
            try:
                if data := os.read(descriptor, READ_BYTES):
                    self._outputs[descriptor] = self._outputs.pop(descriptor)  # the other has the next turn
                    return Output(data, is_error)
            except BlockingIOError:
                continue
            except OSError:  # how a terminal ends
                pass
            del self._outputs[descriptor]
            os.close(descriptor)
        return None

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None
