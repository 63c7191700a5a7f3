"""Live connections into a running container. One thread may receive while another sends."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

INTERRUPT, END_OF_FILE = b"\x03", b"\x04"  # as typed at a terminal


@dataclass(frozen=True, slots=True)
class TerminalSize:
    columns: int
    rows: int


@dataclass(frozen=True, slots=True)
class Output:
    data: bytes
    is_error: bool = False  # it came on stderr, which a terminal does not tell apart


class Channel(ABC):
    """Bytes in both directions. Once it is broken, `send` raises `UnreachableError`."""

    @abstractmethod
    def receive(self) -> Output | None:
        """Wait for more. None is the end, whether the other side closed, it broke, or `close` was called."""

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Wait until the other side has room for it."""

    @abstractmethod
    def end_input(self) -> None:
        """Say that no more will be sent. Output may still come."""

    @abstractmethod
    def close(self) -> None:
        """Repeatable, and safe from any thread."""


class Session(Channel):
    """A command that runs inside a container."""

    @abstractmethod
    def resize(self, size: TerminalSize) -> None:
        """Does nothing without a terminal."""

    @abstractmethod
    def exit_code(self) -> int | None:
        """Once `receive` has returned None. None if its exit was not seen."""
