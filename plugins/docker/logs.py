"""Turns the engine's log stream into chunks that can be resumed exactly.

The engine keeps a record for each line, and can only be asked for the records since a time. Times are in order within
stdout and within stderr, but not between them, and the 16 KiB pieces of a long line all bear the time of the first.
So a cursor holds, for each of the two streams, the last time delivered and how many records bore it.
"""

import logging
import math
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import Any

from plugins.logs.chunks import CHUNK_BYTES, CHUNK_SPANS, MILLISECOND_END, unix_milliseconds
from plugins.output import Output, OutputLostError
from plugins.values import LogChunk, LogSpan

logger = logging.getLogger(__name__)

Record = tuple[int, bytes, bytes]  # stream, time, data

STDOUT, STDERR = 1, 2
STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr"}
FRAME_HEADER = struct.Struct(">BxxxL")
TIME_LENGTH = len("2000-01-01T00:00:00.000000000Z")  # fixed, so times compare as bytes
TIME = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z ")
PIECE_BYTES = 16 * 1024
LOG_FILES = 10
SMALLEST_BUFFER_BYTES = 1024**2
CLOSE_SECONDS = 10  # after a container's exit, the engine closes its log, whatever is still to be written
LAGGING_BYTES = 64 * 1024  # it is never that far behind with less
DAMAGED = " damaged"  # ends a cursor once that gap is reported
RECORD_OVERHEAD_BYTES = 27  # what the driver stores beside a short line
LONG_RECORD_OVERHEAD_BYTES = 110  # and beside a piece of a long one
REORDER_SECONDS = 1  # how long a record may wait to be stored while the other stream goes ahead


def log_config(buffer_mb: int) -> dict[str, Any]:
    """Not the default driver, json-file, which replaces bytes that are not UTF-8."""
    options = {"max-size": str(buffer_mb * 1024**2 // LOG_FILES), "max-file": str(LOG_FILES), "compress": "false"}
    return {"Type": "local", "Config": options}


def parse_records(blocks: Iterable[bytes]) -> Iterator[Record]:
    """Raises `OutputLostError` where the engine cannot read on, as after a crash that damaged the file."""
    buffer = b""
    unpack, header_size = FRAME_HEADER.unpack_from, FRAME_HEADER.size
    for block in blocks:
        buffer += block
        position, available = 0, len(buffer)
        while position + header_size <= available:
            stream, length = unpack(buffer, position)
            start = position + header_size
            if start + length > available:
                break
            position = start + length
            if stream not in (STDOUT, STDERR):
                raise OutputLostError(
                    f"Docker could not read its log: {buffer[start:position].decode(errors='replace').strip()}"
                )
            yield stream, buffer[start : start + TIME_LENGTH], buffer[start + TIME_LENGTH + 1 : position]
        buffer = buffer[position:]


def parse_terminal_records(blocks: Iterable[bytes]) -> Iterator[Record]:
    """A terminal's records come in no frames. One ends with its line, or else where the next one's time begins."""
    buffer, mid_line, most = b"", False, PIECE_BYTES + 2 * (TIME_LENGTH + 1)
    for block in chain(blocks, [None]):
        buffer, position = buffer + (block or b""), 0
        while len(buffer) - position > (TIME_LENGTH if block is None else most):
            if not TIME.match(buffer, position):
                raise OutputLostError(f"Docker could not read its log: {buffer[position:][:200]!r}")
            start = position + TIME_LENGTH + 1
            end = buffer.find(b"\n", start, start + PIECE_BYTES) + 1 or min(start + PIECE_BYTES, len(buffer))
            # An old engine drops the newline of a long line.
            if mid_line and (following := TIME.search(buffer, start, end + TIME_LENGTH + 1)):
                end = min(end, following.start())
            yield STDOUT, buffer[position : start - 1], buffer[start:end]
            mid_line, position = end - start == PIECE_BYTES and buffer[end - 1 : end] != b"\n", end
        buffer = buffer[position:]


def fills_buffer(records: Iterable[Record], config: dict[str, Any]) -> bool:
    """Whether the driver has begun its last file. Nothing else tells that it may have deleted the first."""
    return sum(_stored_bytes(data) for _, _, data in records) >= _safe_bytes(config)


def read_output(records: Iterable[Record], config: dict[str, Any], *, restore_newlines: bool) -> Iterator[Output]:
    """From all of a log's records."""
    data, current, room = bytearray(), STDOUT, _safe_bytes(config)
    mid_line = dict.fromkeys(STREAM_NAMES, False)
    for stream, _, piece in records:
        if data and (stream != current or len(data) >= CHUNK_BYTES):
            yield Output(bytes(data), STREAM_NAMES[current])
            data.clear()
        data += piece
        is_open = piece[-1:] != b"\n"
        goes_on = is_open and len(piece) == PIECE_BYTES
        if restore_newlines and mid_line[stream] and is_open and not goes_on:
            data += b"\n"
        current, mid_line[stream], room = stream, goes_on, room - _stored_bytes(piece)
        if room <= 0:
            raise OutputLostError("it fills the engine's buffer. Print less, or have the plugin's log_buffer_mb raised")
    yield Output(bytes(data), STREAM_NAMES[current])


def _stored_bytes(data: bytes) -> int:
    return len(data) + (LONG_RECORD_OVERHEAD_BYTES if len(data) == PIECE_BYTES else RECORD_OVERHEAD_BYTES)


def _safe_bytes(config: dict[str, Any]) -> float:
    size = (config.get("Config") or {}).get("max-size", "")
    return int(size) * (LOG_FILES - 1.5) if size.isdigit() else math.inf  # half a file allows for the estimate


@dataclass(slots=True)
class Mark:
    """How far one stream has been delivered."""

    time: bytes = b""
    count: int = 0
    mid_line: bool = False
    size: int = 0
    owes_newline: bool = False  # if more follows


class LogReader:
    """One read of a container's log, from a cursor."""

    def __init__(self, cursor: str, *, restore_newlines: bool) -> None:
        self._restore_newlines = restore_newlines
        self._marks = {STDOUT: Mark(), STDERR: Mark()}
        for stream, text in zip(self._marks, cursor.split(), strict=False):
            time, count, mid_line, size, owes_newline = [*text.split(","), "0", "0"][:5]
            self._marks[stream] = Mark(time.encode(), int(count), mid_line == "1", int(size), owes_newline == "1")
        self.is_at_start = not any(mark.count for mark in self._marks.values())
        self._is_damaged = cursor.endswith(DAMAGED)
        self._gap = False

    @property
    def sizes(self) -> dict[str, int]:
        """How much of each stream has been delivered."""
        return {STREAM_NAMES[stream]: mark.size for stream, mark in self._marks.items()}

    @property
    def since(self) -> float:
        """The Unix time from which the engine must send records, so that none is missed."""
        if self.is_at_start:
            return 0
        marks = self._marks.values()
        newest = unix_milliseconds(max(mark.time for mark in marks))
        open_lines = [unix_milliseconds(mark.time) for mark in marks if mark.mid_line]
        return min([newest - REORDER_SECONDS * 1000, *open_lines]) / 1000

    def resumes_after(self, first: Record) -> bool:
        """As `resumes_within`, for a tail that is too long to hold. It trusts that lines differ in time."""
        stream, time, _ = first
        may_cut_a_count = any(mark.mid_line for other, mark in self._marks.items() if other != stream)
        return time < self._marks[stream].time and not may_cut_a_count

    def resumes_within(self, tail: Sequence[Record]) -> bool:
        """Whether these, the log's last records, hold all that is undelivered, so that it can be told apart."""
        first_times = {stream: time for stream, time, _ in reversed(tail)}
        firsts = [(time, self._marks[stream]) for stream, time in first_times.items()]
        reaches_back = any(time < mark.time for time, mark in firsts)
        cuts_a_count = any(time == mark.time for time, mark in firsts)
        return reaches_back and not cuts_a_count

    def chunks(self, records: Iterable[Record], may_have_lost_start: Callable[[], bool]) -> Iterator[LogChunk]:
        """`may_have_lost_start` is costly, and is asked only about a first read that finds much output."""
        data, spans, marks = bytearray(), list[LogSpan](), self._marks
        span_stream, span_time, stored = 0, b"", 0
        early: list[LogChunk] = []  # held until it is known whether a gap precedes them
        damage = None
        try:
            for stream, time, piece in self._undelivered(records):
                if (size := len(data)) + len(piece) >= CHUNK_BYTES or len(spans) == CHUNK_SPANS:
                    early.append(self._chunk(data, spans))
                    data, spans, span_stream, size = bytearray(), [], 0, 0
                    if not self.is_at_start or stored > SMALLEST_BUFFER_BYTES // 2:
                        yield from self._released(early, stored, may_have_lost_start)
                        early.clear()
                mark = marks[stream]
                if time == mark.time:
                    mark.count += 1
                else:
                    mark.time, mark.count, mark.mid_line = time, 1, False
                stored += len(piece) + RECORD_OVERHEAD_BYTES
                if mark.mid_line or mark.owes_newline or piece[-1:] != b"\n":
                    piece = self._with_newlines(mark, piece)
                if piece and (stream != span_stream or not time.startswith(span_time)):
                    span_stream, span_time = stream, time[:MILLISECOND_END]
                    spans.append(LogSpan(size, STREAM_NAMES[stream], unix_milliseconds(time)))
                data += piece
                mark.size += len(piece)
        except OutputLostError as error:
            damage = error
        yield from self._released([*early, self._chunk(data, spans)] if data else early, stored, may_have_lost_start)
        if damage and not self._is_damaged:
            logger.warning("%s", damage)
            yield self._last_gap()

    def cut_end(self, finished_at: Callable[[], datetime | None]) -> Iterator[LogChunk]:
        """After `chunks`, a gap if the engine was still writing when it closed the log. Nothing else tells of that."""
        if self._is_damaged or sum(self.sizes.values()) < LAGGING_BYTES or not (exit_time := finished_at()):
            return
        newest = unix_milliseconds(max(mark.time for mark in self._marks.values()))
        if newest / 1000 - exit_time.timestamp() >= CLOSE_SECONDS:
            yield self._last_gap()

    def _with_newlines(self, mark: Mark, piece: bytes) -> bytes:
        """An old engine ends a long line alike at a newline and at the stream's end. NUL suggests the latter."""
        before, is_open = b"\n" * mark.owes_newline, piece[-1:] != b"\n"
        goes_on = is_open and len(piece) == PIECE_BYTES
        is_owed = self._restore_newlines and mark.mid_line and is_open and not goes_on
        mark.mid_line, mark.owes_newline = goes_on, is_owed and piece[-1:] == b"\0"
        return before + piece + b"\n" * (is_owed and not mark.owes_newline)

    def _released(self, chunks: list[LogChunk], stored: int, may_have_lost_start: Callable[[], bool]) -> list[LogChunk]:
        was_at_start, self.is_at_start = self.is_at_start, False
        if was_at_start and chunks and stored > SMALLEST_BUFFER_BYTES // 2 and may_have_lost_start():
            return [replace(chunks[0], after_gap=True), *chunks[1:]]
        return chunks

    def _last_gap(self) -> LogChunk:
        self._is_damaged = self._gap = True
        return self._chunk(bytearray(), [])

    def _undelivered(self, records: Iterable[Record]) -> Iterator[Record]:
        """Skip what the cursor covers, and note a gap if the engine no longer has the place where it stopped."""
        behind = {stream: Mark(mark.time, mark.count) for stream, mark in self._marks.items() if mark.count}
        anchored, records = self.is_at_start, iter(records)
        for record in records:
            if behind and (mark := behind.get(record[0])):
                if record[1] < mark.time:
                    anchored = True
                    continue
                if record[1] == mark.time:
                    mark.count -= 1
                    if not mark.count:
                        anchored = True
                        del behind[record[0]]
                    continue
                del behind[record[0]]
            if not anchored:
                self._gap = anchored = True
            yield record
            if not behind:
                break
        yield from records

    def _chunk(self, data: bytearray, spans: Sequence[LogSpan]) -> LogChunk:
        marks = (
            f"{mark.time.decode()},{mark.count},{mark.mid_line:d},{mark.size},{mark.owes_newline:d}"
            for mark in self._marks.values()
        )
        cursor, after_gap, self._gap = " ".join(marks) + DAMAGED * self._is_damaged, self._gap, False
        return LogChunk(data=bytes(data), cursor=cursor, after_gap=after_gap, spans=spans)
