"""The caller's end of a channel. It holds no thread and no database connection, and checks no one's access."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from django.conf import settings
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from jobs.db.transactions import borrowed_connection
from jobs.models import Attempt
from jobs.relay import protocol
from jobs.relay.protocol import Call, Kind, NotOpenedError, Purpose, RelayError
from plugins.channels import Output, TerminalSize

logger = logging.getLogger(__name__)

MAX_WAITING_CALLS = 256  # for one engine
OPEN_SECONDS = 60
FAREWELL_SECONDS = 2


# Each of these four raises `RelayError`. Close the channel that it returns, or use `async with` on it.
async def open_session(attempt: Attempt, command: Sequence[str], terminal: TerminalSize | None) -> "RemoteChannel":
    """Run a command in the attempt's container."""
    return await _open(attempt, Purpose.EXECUTE, command=tuple(command), terminal=terminal)


async def open_attachment(attempt: Attempt, terminal: TerminalSize | None, *, is_first: bool) -> "RemoteChannel":
    """Join an interactive job's own command."""
    return await _open(attempt, Purpose.ATTACH if is_first else Purpose.ATTACH_AGAIN, terminal=terminal)


async def open_port(attempt: Attempt, port: int) -> "RemoteChannel":
    """Connect to a port that an op exposes."""
    return await _open(attempt, Purpose.CONNECT, port=port)


async def open_forward(attempt: Attempt, port: int) -> "RemoteChannel":
    """Connect to any port of the attempt's container."""
    return await _open(attempt, Purpose.FORWARD, port=port)


async def _open(attempt: Attempt, purpose: Purpose, **details: Any) -> "RemoteChannel":
    call = Call(protocol.new_channel_id(), attempt.pk, purpose, **details)
    prefix = await asyncio.to_thread(borrowed_connection()(protocol.key_prefix))
    channel = RemoteChannel(protocol.Keys.of(prefix, call.channel_id))
    try:
        await channel.dial(protocol.calls_key(prefix, attempt.engine_id), call)
    except BaseException:
        await channel.close()
        raise
    return channel


class RemoteChannel:
    """`plugins.channels.Session`, for an event loop. One task may receive while another sends."""

    exit_code: int | None = None  # of a command, once `receive` has returned None, and if its exit was seen

    def __init__(self, keys: protocol.Keys) -> None:
        self._keys = keys
        # A command that is sent again could repeat a frame.
        self._redis: Any = Redis.from_url(
            settings.RESMAN_REDIS_URL, retry=Retry(NoBackoff(), 0), **protocol.REDIS_OPTIONS
        )
        self._framing = protocol.Framing("The worker that supervises the job")
        self._inbox: asyncio.Queue[Output | None] = asyncio.Queue()
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._credit = asyncio.Semaphore(protocol.WINDOW_FRAMES)
        self._received = 0
        self._answered = asyncio.Event()
        self._is_open = self._has_ended = self._worker_has_left = False
        self._failure: RelayError | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._leaving: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def dial(self, calls_key: str, call: Call) -> None:
        try:
            if await self._redis.llen(calls_key) >= MAX_WAITING_CALLS:
                raise RelayError("The worker that supervises the job is busy or away.")
            placing = self._redis.pipeline().set(self._keys.call, call.sealed(), ex=protocol.SILENCE_SECONDS)
            await placing.rpush(calls_key, call.channel_id).expire(calls_key, protocol.SILENCE_SECONDS).execute()
        except protocol.REDIS_ERRORS as error:
            raise _without_redis(error) from None
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]
        try:
            await asyncio.wait_for(self._answered.wait(), OPEN_SECONDS)
        except TimeoutError:
            raise RelayError(f"The job's runtime did not answer within {OPEN_SECONDS} s.") from None
        if self._failure and not self._is_open:
            raise self._failure

    async def receive(self) -> Output | None:
        """Wait for more. None is the end. Raises `RelayError` if the channel broke."""
        if (output := await self._inbox.get()) is None:
            self._inbox.put_nowait(None)
            if self._failure:
                raise self._failure
            return None
        self._received += 1
        if self._received % protocol.CREDIT_FRAMES == 0:
            self._post(Kind.CREDIT)
        return output

    async def send(self, data: bytes) -> None:
        """Wait until there is room. What comes after the end is dropped: `receive` tells how it ended."""
        for piece in protocol.in_frames(data):
            await self._post_on_credit(Kind.DATA, piece)

    async def end_input(self) -> None:
        await self._post_on_credit(Kind.END_INPUT)

    async def resize(self, size: TerminalSize) -> None:
        await self._post_on_credit(Kind.RESIZE, protocol.pack_size(size))

    async def close(self) -> None:
        """Repeatable. It drops what is still under way."""
        self._end()
        self._leaving = self._leaving or asyncio.create_task(self._leave())
        await asyncio.shield(self._leaving)

    async def _leave(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        farewell = self._redis.pipeline().delete(self._keys.call, self._keys.to_caller, self._keys.to_worker)
        if self._tasks and not self._worker_has_left:
            farewell.rpush(self._keys.to_worker, self._framing.pack(Kind.CLOSE))
            farewell.expire(self._keys.to_worker, protocol.KEY_SECONDS)
        with suppress(*protocol.REDIS_ERRORS):
            await asyncio.wait_for(farewell.execute(), FAREWELL_SECONDS)
        with suppress(*protocol.REDIS_ERRORS):
            await self._redis.aclose()

    async def _post_on_credit(self, kind: Kind, payload: bytes = b"") -> None:
        await self._credit.acquire()
        if self._has_ended:
            self._credit.release()
        self._post(kind, payload)

    def _post(self, kind: Kind, payload: bytes = b"") -> None:
        if not self._has_ended:
            self._outbox.put_nowait(self._framing.pack(kind, payload))

    async def _write(self) -> None:
        key = self._keys.to_worker
        try:
            while not self._has_ended:
                try:
                    async with asyncio.timeout(protocol.PING_SECONDS):
                        frames = [await self._outbox.get()]
                except TimeoutError:
                    self._post(Kind.PING)
                    continue
                frames += [self._outbox.get_nowait() for _ in range(self._outbox.qsize())]
                await self._redis.pipeline().rpush(key, *frames).expire(key, protocol.KEY_SECONDS).execute()
        except protocol.REDIS_ERRORS as error:
            self._end(_without_redis(error))

    async def _read(self) -> None:
        try:
            while not self._has_ended:
                if popped := await self._redis.blpop([self._keys.to_caller], protocol.PING_SECONDS):
                    self._take(*self._framing.unpack(popped[1]))
                else:
                    self._framing.check_silence()
        except RelayError as error:
            self._end(error)
        except protocol.REDIS_ERRORS as error:
            self._end(_without_redis(error))

    def _take(self, kind: Kind, payload: bytes) -> None:
        self._worker_has_left = kind in (Kind.ENDED, Kind.REFUSED, Kind.FAILED)
        match kind:
            case Kind.OPENED:
                self._is_open = True
                self._answered.set()
            case Kind.DATA | Kind.ERROR_DATA:
                self._inbox.put_nowait(Output(payload, is_error=kind == Kind.ERROR_DATA))
            case Kind.CREDIT:
                for _ in range(protocol.CREDIT_FRAMES):
                    self._credit.release()
            case Kind.ENDED:
                self.exit_code = int(payload) if payload else None
                self._end()
            case Kind.REFUSED:
                self._end(NotOpenedError(payload.decode()))
            case Kind.FAILED:
                self._end(RelayError(payload.decode()))

    def _end(self, failure: RelayError | None = None) -> None:
        if not self._has_ended:
            self._has_ended, self._failure = True, failure
            self._inbox.put_nowait(None)
            self._answered.set()
            self._credit.release()


def _without_redis(error: Exception) -> RelayError:
    logger.warning("Redis did not answer, so a channel into a job is lost: %s", error)
    return RelayError("Redis, which carries the channel, did not answer.")
