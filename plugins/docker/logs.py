"""Turns the engine's log stream into chunks that can be resumed exactly.

The engine keeps a record for each line, and can only be asked for the records since a time. Times are in order within
stdout and within stderr, but not between them, and the 16 KiB pieces of a long line all bear the time of the first.
So a cursor holds, for each of the two streams, the last time delivered and how many records bore it.
"""

import logging
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from plugins.output import Output, OutputLostError
from plugins.values import LogChunk

logger = logging.getLogger(__name__)

Record = tuple[int, bytes, bytes]  # stream, time, data

STDOUT, STDERR = 1, 2
STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr"}
FRAME_HEADER = struct.Struct(">BxxxL")
TIME_LENGTH = len("2000-01-01T00:00:00.000000000Z")  # fixed, so times compare as bytes
PIECE_BYTES = 16 * 1024
CHUNK_BYTES = 1024**2
LOG_FILES = 10
RECORD_OVERHEAD_BYTES = 27  # what the driver stores beside a short line
LONG_RECORD_OVERHEAD_BYTES = 110  # and beside a piece of a long one
REORDER_SECONDS = 1  # how long a record may wait to be stored while the other stream goes ahead


def log_config(buffer_mb: int) -> dict[str, Any]:
    """Not the default driver, json-file, which replaces bytes that are not UTF-8."""
    options = {"max-size": str(buffer_mb * 1024**2 // LOG_FILES), "max-file": str(LOG_FILES), "compress": "false"}
    return {"Type": "local", "Config": options}


def parse_records(blocks: Iterable[bytes], *, strict: bool = False) -> Iterator[Record]:
    """If the engine cannot read on, they end, or if `strict` this raises `OutputLostError`."""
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
                logger.warning("Docker could not read a container's log: %r", buffer[start:position])
                if strict:
                    raise OutputLostError("Docker could not read its log")
                return
            yield stream, buffer[start : start + TIME_LENGTH], buffer[start + TIME_LENGTH + 1 : position]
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


class LogReader:
    """One read of a container's log, from a cursor."""

    def __init__(self, cursor: str, *, restore_newlines: bool) -> None:
        self._from_start = not cursor
        self._restore_newlines = restore_newlines
        self._marks = {STDOUT: Mark(), STDERR: Mark()}
        for stream, text in zip(self._marks, cursor.split(), strict=False):
            time, count, mid_line = text.split(",")
            self._marks[stream] = Mark(time.encode(), int(count), mid_line == "1")
        self._gap = False

    @property
    def since(self) -> int:
        """The Unix time from which the engine must send records, so that none is missed."""
        if self._from_start:
            return 0
        marks = self._marks.values()
        newest = max(mark.time for mark in marks)
        open_lines = [_seconds(mark.time) for mark in marks if mark.mid_line]
        return min([_seconds(newest) - REORDER_SECONDS, *open_lines])

    def resumes_within(self, tail: Sequence[Record]) -> bool:
        """Whether these, the log's last records, hold all that is undelivered, so that it can be told apart."""
        first_times = {stream: time for stream, time, _ in reversed(tail)}
        firsts = [(time, self._marks[stream]) for stream, time in first_times.items()]
        reaches_back = any(time < mark.time for time, mark in firsts)
        cuts_a_count = any(time == mark.time for time, mark in firsts)
        return reaches_back and not cuts_a_count

    def chunks(self, records: Iterable[Record], may_have_lost_start: Callable[[], bool]) -> Iterator[LogChunk]:
        """`may_have_lost_start` is costly, and is asked only about a first read that finds much output."""
        data = bytearray()
        marks, count = self._marks, 0
        for stream, time, piece in self._undelivered(records):
            if len(data) + len(piece) >= CHUNK_BYTES:
                yield self._chunk(data, count, may_have_lost_start)
                data.clear()
            count += 1
            mark = marks[stream]
            if time == mark.time:
                mark.count += 1
            else:
                mark.time, mark.count, mark.mid_line = time, 1, False
            data += piece
            if piece[-1:] == b"\n":
                mark.mid_line = False
            elif len(piece) == PIECE_BYTES:
                mark.mid_line = True
            elif mark.mid_line:
                mark.mid_line = False
                if self._restore_newlines:
                    data += b"\n"
        if data:
            yield self._chunk(data, count, may_have_lost_start)

    def _undelivered(self, records: Iterable[Record]) -> Iterator[Record]:
        """Skip what the cursor covers, and note a gap if the engine no longer has the place where it stopped."""
        behind = {stream: Mark(mark.time, mark.count) for stream, mark in self._marks.items() if mark.count}
        anchored = self._from_start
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

    def _chunk(self, data: bytearray, records: int, may_have_lost_start: Callable[[], bool]) -> LogChunk:
        smallest_buffer = 1024**2
        if self._from_start and len(data) + records * RECORD_OVERHEAD_BYTES > smallest_buffer // 2:
            self._gap = may_have_lost_start()
        cursor = " ".join(f"{mark.time.decode()},{mark.count},{mark.mid_line:d}" for mark in self._marks.values())
        chunk = LogChunk(data=bytes(data), cursor=cursor, after_gap=self._gap)
        self._from_start = self._gap = False
        return chunk


def _seconds(time: bytes) -> int:
    return int(datetime.fromisoformat(time.decode()).timestamp())
