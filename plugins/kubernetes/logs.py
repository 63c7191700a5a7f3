"""Turns the kubelet's log into chunks that can be resumed exactly.

The kubelet puts a time before each line, and can only be asked for the lines since a whole second. Lines keep their
order, but times may repeat, or go back a little between stdout and stderr. So a cursor names the last line delivered:
its time, which of the lines with that time it is, and how many of its bytes were there.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from plugins.kubernetes import first_line
from plugins.output import OutputLostError
from plugins.values import LogChunk

TIME = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)) ")
MAX_TIME_BYTES = len("2000-01-01T00:00:00.000000000+00:00 ")
BLOCK_BYTES = 256 * 1024
CHUNK_BYTES = 1024**2
REORDER = timedelta(seconds=1)  # how long a line may wait to be stored while the other stream goes ahead
REMEMBERED_TIMES = 100_000


class Piece(NamedTuple):
    """A line, or part of a long one."""

    time: bytes
    ordinal: int  # among the lines with this time
    end: int  # the line's bytes up to the end of this piece
    data: bytes


def read_chunks(fetch: Callable[[str], Iterable[bytes]], cursor: str) -> Iterator[LogChunk]:
    """`fetch` gives the log since a time ("" is its start), in blocks of at most BLOCK_BYTES."""
    if not cursor:
        yield from _chunks(read_pieces(fetch("")))
        return
    text, ordinal_text, offset_text = cursor.split()
    line, offset = (text.encode(), int(ordinal_text)), int(offset_text)
    last = datetime.fromisoformat(text)
    pieces = read_pieces(fetch(f"{(last - REORDER).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"))
    for piece in pieces:
        if piece[:2] == line and piece.end >= offset:
            rest = piece.data[len(piece.data) - (piece.end - offset) :]
            yield from _chunks(pieces, first=piece._replace(data=rest))
            return
    # The log was rotated, and the kubelet serves only the newest file. Skipping goes on until the first later line.
    pieces = read_pieces(fetch(""))
    for piece in pieces:
        if datetime.fromisoformat(piece.time.decode()) > last:
            yield from _chunks(pieces, first=piece, after_gap=True)
            return


def read_pieces(blocks: Iterable[bytes], *, strict: bool = False) -> Iterator[Piece]:
    """Text without a time is the kubelet's own complaint, or the end of a line that began earlier.

    It is dropped, or if `strict` this raises `OutputLostError`.
    """
    seen: Counter[bytes] = Counter()
    time, ordinal, end = b"", 0, 0
    at_line_start, held = True, b""
    for block in blocks:
        block, held, position = held + block, b"", 0
        while position < len(block):
            stop = block.find(b"\n", position) + 1 or len(block)
            is_whole = block[stop - 1 : stop] == b"\n"
            if at_line_start:
                if match := TIME.match(block, position):
                    if len(seen) >= REMEMBERED_TIMES:
                        seen = Counter(dict(list(seen.items())[REMEMBERED_TIMES // 2 :]))
                    time, position, end = match[1], match.end(), 0
                    ordinal = seen[time] = seen.get(time, 0) + 1
                elif not is_whole and stop - position < MAX_TIME_BYTES:
                    held = block[position:]
                    break
                elif strict:
                    raise OutputLostError("the kubelet could not read its log")
                else:
                    time = b""
            end += stop - position
            if time and stop > position:
                yield Piece(time, ordinal, end, block[position:stop])
            position, at_line_start = stop, is_whole


def _chunks(pieces: Iterable[Piece], *, first: Piece | None = None, after_gap: bool = False) -> Iterator[LogChunk]:
    data, last = bytearray(first.data if first else b""), first
    for piece in pieces:
        if piece.data == first_line.LINE:
            continue
        if last and len(data) + len(piece.data) > CHUNK_BYTES:
            yield _chunk(data, last, after_gap)
            data, after_gap = bytearray(), False
        data += piece.data
        last = piece
    if last and data:
        yield _chunk(data, last, after_gap)


def _chunk(data: bytearray, last: Piece, after_gap: bool) -> LogChunk:
    return LogChunk(data=bytes(data), cursor=f"{last.time.decode()} {last.ordinal} {last.end}", after_gap=after_gap)
