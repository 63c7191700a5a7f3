"""Hears the announcements of `supervisor.files.announce`."""

import os
import secrets
import selectors
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from plugins.process.attempt import opened

READ_BYTES = 1024**2  # more than the FIFO holds, so that no id is cut in two


@contextmanager
def announcements(watchers: Path) -> Iterator[Callable[[float], set[str]]]:
    """Give a function that waits up to so many seconds for the ids of attempts that have changed."""
    fifo = watchers / secrets.token_hex(8)
    hidden = fifo.with_name(f".{fifo.name}")  # announcers delete a FIFO that nobody has open
    os.mkfifo(hidden, 0o600)
    try:
        with opened(hidden, os.O_RDWR | os.O_NONBLOCK) as descriptor, selectors.DefaultSelector() as selector:
            selector.register(descriptor, selectors.EVENT_READ)
            hidden.rename(fifo)

            def receive(seconds: float) -> set[str]:
                return set(os.read(descriptor, READ_BYTES).decode().split()) if selector.select(seconds) else set()

            yield receive
    finally:
        hidden.unlink(missing_ok=True)
        fifo.unlink(missing_ok=True)
