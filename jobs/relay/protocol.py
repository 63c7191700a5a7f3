"""What both ends of a channel share. Each direction is a Redis list of numbered frames.

An end always drains its list, so that control frames never wait behind data. What bounds its memory is credit: a sender
has at most `WINDOW_FRAMES` under way. Every key expires, so an end that dies leaves nothing.
"""

import json
import secrets
import struct
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import IntEnum, StrEnum
from typing import Any, Self

from redis import RedisError

from jobs import installation
from jobs.util import crypto
from jobs.util.errors import DomainError
from plugins.channels import TerminalSize

FRAME_BYTES = 32 * 1024
WINDOW_FRAMES = 32
CREDIT_FRAMES = 8  # that one CREDIT gives back
PING_SECONDS = 2
SILENCE_SECONDS = 15  # after this, each end gives up on the other
KEY_SECONDS = 2 * SILENCE_SECONDS
REDIS_ERRORS = (RedisError, OSError)
REDIS_OPTIONS: dict[str, Any] = {"socket_connect_timeout": 2, "socket_timeout": SILENCE_SECONDS}

_HEAD = struct.Struct("!QB")
_SIZE = struct.Struct("!HH")


class RelayError(DomainError):
    """The channel could not be had, or broke. It may work later."""


class NotOpenedError(RelayError):
    """The runtime said no: the container does not run, nothing listens, or it cannot do this at all."""


class Kind(IntEnum):
    PING = 0
    CREDIT = 1
    DATA = 2
    # From the caller.
    RESIZE = 10
    END_INPUT = 11
    CLOSE = 12
    # From the worker. The last three are its last word.
    OPENED = 20
    ERROR_DATA = 21
    ENDED = 22  # with the exit code, if there is one
    REFUSED = 23  # with a sentence
    FAILED = 24  # with a sentence


class Purpose(StrEnum):
    EXECUTE = "execute"
    ATTACH = "attach"
    ATTACH_AGAIN = "attach_again"
    CONNECT = "connect"  # to a port that a flow exposes
    FORWARD = "forward"  # to any port, for someone who may enter the job


@dataclass(frozen=True, slots=True)
class Call:
    """It is encrypted, so that access to Redis alone starts nothing in a job."""

    channel_id: str
    attempt_id: int
    purpose: Purpose
    port: int = 0
    command: tuple[str, ...] = ()
    terminal: TerminalSize | None = None

    def sealed(self) -> str:
        return crypto.encrypt(json.dumps(asdict(self)))

    @classmethod
    def unsealed(cls, text: str) -> Self:
        fields = json.loads(crypto.decrypt(text))
        terminal = fields["terminal"] and TerminalSize(**fields["terminal"])
        return cls(
            **fields
            | {"command": tuple(fields["command"]), "terminal": terminal, "purpose": Purpose(fields["purpose"])}
        )


@dataclass(frozen=True, slots=True)
class Keys:
    call: str  # whoever deletes it has taken the call, or withdrawn it
    to_worker: str
    to_caller: str

    @classmethod
    def of(cls, prefix: str, channel_id: str) -> Self:
        return cls(*(f"{prefix}:{channel_id}:{part}" for part in ("call", "in", "out")))


def key_prefix() -> str:
    """It may read the database."""
    return f"resman:{installation.key()}:relay"


def calls_key(prefix: str, engine_id: int) -> str:
    return f"{prefix}:engine:{engine_id}"


def new_channel_id() -> str:
    return secrets.token_hex(16)


class Framing:
    """One end's count of frames. A restart of Redis loses some, which must break the channel and not leave a hole."""

    def __init__(self, other_end: str) -> None:
        self._other_end = other_end
        self._packed = self._unpacked = 0
        self._heard_at = time.monotonic()

    def pack(self, kind: Kind, payload: bytes = b"") -> bytes:
        self._packed += 1
        return _HEAD.pack(self._packed, kind) + payload

    def unpack(self, frame: bytes) -> tuple[Kind, bytes]:
        number, kind = _HEAD.unpack_from(frame)
        self._unpacked += 1
        self._heard_at = time.monotonic()
        if number != self._unpacked and kind != Kind.CLOSE:  # which overtakes what is under way
            raise RelayError("Redis lost a part of the channel.")
        return Kind(kind), frame[_HEAD.size :]

    def check_silence(self) -> None:
        if time.monotonic() - self._heard_at > SILENCE_SECONDS:
            raise RelayError(f"{self._other_end} has not answered for {SILENCE_SECONDS} s.")


def in_frames(data: bytes) -> Iterator[bytes]:
    return (data[start : start + FRAME_BYTES] for start in range(0, len(data), FRAME_BYTES))


def pack_size(size: TerminalSize) -> bytes:
    return _SIZE.pack(size.columns, size.rows)


def unpack_size(payload: bytes) -> TerminalSize:
    return TerminalSize(*_SIZE.unpack(payload))
