"""Counts the fields of a protobuf message without building it."""

from collections.abc import Iterator, Sequence
from itertools import islice

VARINT, LENGTH_DELIMITED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}  # by wire type
MAX_VARINT_BYTES = 10


def has_more_fields(message: bytes, path: Sequence[int], most: int) -> bool:
    """Its own count, and those of the messages along this path of field numbers. Damage is left for the parser."""
    return any(islice(_numbers(memoryview(message), path), most, None))


def _numbers(message: memoryview, path: Sequence[int]) -> Iterator[int]:
    while message:
        tag, message = _varint(message)
        number, wire_type = divmod(tag, 8)
        if not number:
            return
        yield number
        if wire_type == VARINT:
            _, message = _varint(message)
        elif wire_type == LENGTH_DELIMITED:
            size, message = _varint(message)
            if path and number == path[0]:
                yield from _numbers(message[:size], path[1:])
            message = message[size:]
        else:
            message = message[FIXED_SIZES.get(wire_type, 0) :]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    """Its value, and what follows it."""
    value = 0
    for index, byte in enumerate(data[:MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, data[index + 1 :]
    return 0, data[:0]
