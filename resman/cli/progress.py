"""A copy's progress on standard error, if that is a terminal, and what it left out."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from resman.cli.console import BAR_WIDTH, ERASE_LINE, is_terminal
from resman.cli.errors import SIGNALLED, CommandError
from resman.client import IncompleteCopyError, Progress
from resman.printable import printable

REDRAW_SECONDS = 0.2

_ENDINGS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def copying(doing: str, done: str) -> Iterator[Progress]:
    """For a command that is one copy: shows its progress, names what it left out, and then fails if there is any."""
    progress = Progress()
    # Like Ctrl-C, so that no temporary file stays.
    handlers = {each: signal.signal(each, _exit) for each in _ENDINGS if signal.getsignal(each) == signal.SIG_DFL}
    try:
        with showing(progress, doing, done), suppress(IncompleteCopyError):
            yield progress
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        name_skipped(progress)
    if count := len(progress.skipped):
        raise CommandError(f"{count:,} {'path' if count == 1 else 'paths'} could not be copied.")


def _exit(number: int, frame: object) -> NoReturn:
    raise SystemExit(SIGNALLED + number)


@contextmanager
def showing(progress: Progress, doing: str, done: str | None) -> Iterator[None]:
    """Redraws one line while the block runs, and leaves a summary. The words are such as "Sending" and "Sent"."""
    if not is_terminal():
        yield
        return
    began, ended = time.monotonic(), threading.Event()

    def redraw() -> None:
        while not ended.wait(REDRAW_SECONDS):
            _draw(f"{doing} {_bar(progress)}{_counts(progress, time.monotonic() - began)}")

    thread = threading.Thread(target=redraw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        with suppress(OSError):  # the terminal has hung up
            _draw("")
    if done:
        click.echo(f"{done} {_counts(progress, time.monotonic() - began)}", err=True)


def note(words: str) -> None:
    """A line on standard error, which takes the place of any progress that is on show."""
    if is_terminal():
        _draw("")
    click.echo(printable(words), err=True)


def name_skipped(progress: Progress) -> None:
    for skipped in progress.skipped:
        click.echo(f"Left out {printable(str(skipped))}", err=True)


def files_in_words(files: int, size: int) -> str:
    return f"{files:,} file{'' if files == 1 else 's'}, {size_in_words(size)}"


def size_in_words(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def _bar(progress: Progress) -> str:
    if not progress.total:
        return ""
    share = min(1, progress.size / progress.total)
    return f"[{'#' * int(BAR_WIDTH * share):.<{BAR_WIDTH}}] {int(100 * share)}% "


def _counts(progress: Progress, seconds: float) -> str:
    return f"{files_in_words(progress.files, progress.size)}, {size_in_words(progress.size / max(seconds, 0.001))}/s"


def _draw(line: str) -> None:
    """A line that wraps could not be erased."""
    descriptor = sys.stderr.fileno()
    columns = os.get_terminal_size(descriptor).columns or 80
    os.write(descriptor, ERASE_LINE + line[: columns - 1].encode())
