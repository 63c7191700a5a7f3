"""A job's output, and news on standard error, from any thread."""

import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator

from resman.client import IncompleteLogError, Job
from resman.log_lines import MERGED, NOTE, STDERR, LogPiece, Merger, time_label
from resman.printable import printable

BAR_WIDTH = 24
LONGEST_LINE_BYTES = 1024 * 1024
LONGEST_PREVIEW_BYTES = 4096
ERASE_LINE = b"\r\x1b[K"
ON_ONE_ROW = b"\x1b[?7l%b\x1b[0m\x1b[?7h"  # text that wrapped could not be erased
MOVEMENTS = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-ln-~]")
PREVIEW = "preview"  # a source of its own, so that it lands inside no line
MERGED_NEWS = "this job's standard error is merged into its standard output, so both go to standard output"
UNTIMED_NEWS = "some lines have no time, since an earlier version of resman stored them"


def is_terminal() -> bool:
    """Whether standard error can redraw a line."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class Console:
    """Writes past Python's buffers, whose locks a thread might hold when the process ends."""

    def __init__(self, *, timestamps: bool = False, splits_streams: bool = True) -> None:
        self.misses_output = False
        self._timestamps, self._splits_streams = timestamps, splits_streams
        self._lock = threading.RLock()
        self._output, self._errors = sys.stdout.fileno(), sys.stderr.fileno()
        self._is_terminal, self._is_output_a_terminal = is_terminal(), os.isatty(self._output)
        self._is_one_file = os.path.sameopenfile(self._output, self._errors)
        self._mergers = {each: Merger(labels_redraws=os.isatty(each)) for each in (self._output, self._errors)}
        if self._is_one_file:
            self._mergers[self._output] = self._mergers[self._errors]
        self._told: set[str] = set()
        # The last row of a terminal shows the newest preview, or else the bar, until something else is written.
        self._previews: dict[tuple[bytes, str], bytes] = {}
        self._bar = self._last_row = b""

    def say(self, news: str) -> None:
        self._write(self._errors, LogPiece(NOTE, None, f"resman: {printable(news)}\n".encode()))

    def relay(self, pieces: Iterable[LogPiece], prefix: bytes = b"") -> None:
        """Each line begins with the prefix. Output that is missing is told of, and noted in `misses_output`."""
        try:
            for piece in self._in_lines(pieces) if prefix else pieces:
                if piece.stream == MERGED and self._splits_streams and not self._is_one_file:
                    self._say_once(MERGED_NEWS)
                if self._timestamps and piece.stream == MERGED and not (piece.time or piece.is_preview):
                    self._say_once(UNTIMED_NEWS)
                label = prefix + time_label(piece) if self._timestamps else prefix
                if piece.is_preview:
                    self._preview(piece, prefix, label)
                else:
                    self._write(self._descriptor(piece), piece, label, prefix)
        except IncompleteLogError as error:
            self.misses_output = True
            self.say(f"{prefix.decode()}output is missing: {error.reason}")

    def show_progress(self, job: Job, step: str = "") -> None:
        counts = job.replicas
        done = counts.succeeded + counts.failed
        total = max(1, done + counts.live + counts.waiting)
        words = f"{done}/{total} done, {counts.failed} failed, {counts.live} running"
        words = f"step {printable(step)}: {words}" if step else words
        if not self._is_terminal:
            self.say(words)
            return
        bar = f"[{'#' * (BAR_WIDTH * done // total):.<{BAR_WIDTH}}] {words}".encode()
        with self._lock:
            self._bar = b"" if job.ended else bar
            self._write(self._errors, LogPiece(NOTE, None, bar + b"\n" if job.ended else b""))

    def _descriptor(self, piece: LogPiece) -> int:
        is_error = piece.stream == NOTE or (piece.stream == STDERR and self._splits_streams)
        return self._errors if is_error else self._output

    def _is_for_people(self, piece: LogPiece) -> bool:
        return self._is_output_a_terminal or self._descriptor(piece) == self._errors

    def _say_once(self, news: str) -> None:
        with self._lock:
            if news not in self._told:
                self._told.add(news)
                self.say(news)

    def _in_lines(self, pieces: Iterable[LogPiece]) -> Iterator[LogPiece]:
        """Holds the start of a line back, so that other replicas do not cut it.

        An unfinished one is for people, so it is shown at once. Where a program may be reading, only a progress bar is.
        """
        held: dict[str, LogPiece] = {}
        open_streams: set[str] = set()
        missing = None
        try:
            for piece in pieces:
                if piece.is_preview:
                    yield piece
                    continue
                if start := held.pop(piece.stream, None):
                    piece = piece._replace(data=start.data + piece.data)
                end = piece.data.rfind(b"\n") + 1
                has_begun = piece.stream in open_streams and not end
                is_shown = piece.is_unfinished and (self._is_for_people(piece) or _redraws(piece.data[end:]))
                if is_shown or has_begun or len(piece.data) - end > LONGEST_LINE_BYTES:
                    end = len(piece.data)
                if end:
                    (open_streams.discard if piece.data.endswith(b"\n", 0, end) else open_streams.add)(piece.stream)
                    yield piece._replace(data=piece.data[:end])
                if end < len(piece.data):
                    held[piece.stream] = piece._replace(data=piece.data[end:])
        except IncompleteLogError as error:
            missing = error
        for stream in sorted(open_streams | held.keys()):
            last = held.get(stream, LogPiece(stream, None, b""))
            yield last._replace(data=last.data + b"\n")
        if missing:
            raise missing

    def _preview(self, piece: LogPiece, origin: bytes, label: bytes) -> None:
        """On standard error, since the line itself will follow. Only a terminal can erase it then."""
        line = MOVEMENTS.sub(b"", piece.data).rstrip(b"\r\n").rpartition(b"\n")[2]
        is_shown = _redraws(piece.data) or (self._is_terminal and self._is_for_people(piece))
        text = line.rpartition(b"\r")[2][:LONGEST_PREVIEW_BYTES] if is_shown else b""
        if not self._is_terminal:
            self._write(self._errors, LogPiece(PREVIEW, None, text and b"\r" + text), label, origin)
            return
        with self._lock:
            self._previews.pop((origin, piece.stream), None)
            if text:
                self._previews[origin, piece.stream] = ON_ONE_ROW % (label + text)
                _write_all(self._errors, self._mergers[self._errors].end_line())
            self._write(self._errors, piece._replace(data=b""))

    def _write(self, descriptor: int, piece: LogPiece, label: bytes = b"", origin: bytes | None = None) -> None:
        with self._lock:
            if self._last_row:
                _write_all(self._errors, ERASE_LINE)
            _write_all(descriptor, self._mergers[descriptor].add(piece, label, origin))
            is_free = not self._mergers[self._errors].is_inside_line
            self._last_row = next(reversed(self._previews.values()), self._bar) if is_free else b""
            _write_all(self._errors, self._last_row)


def _redraws(line: bytes) -> bool:
    return b"\r" in line[:-1]  # a last one may be half of a line's end


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
