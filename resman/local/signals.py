"""Turns the signals that ask a program to end into one KeyboardInterrupt, so that it cleans up on its way out."""

import contextlib
import signal
from collections.abc import Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_received: list[int] = []


def interrupt_on_stop_signals() -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)


def interrupt_if_asked() -> None:
    """For endless loops: Python drops the first interrupt if it happens to arrive inside a finaliser."""
    if _received:
        raise KeyboardInterrupt


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """For clean-up, which has time limits of its own and must not be left half done."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _interrupt(number: int, _frame: object) -> None:
    if not _received:
        _received.append(number)
        raise KeyboardInterrupt
