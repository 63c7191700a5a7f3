"""Opens WebSockets into jobs. docs/reference/sessions.md has the frames."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Self

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from resman.client.errors import ApiError, ConflictError, ResmanError, UnreachableError, refusal_with
from resman.client.records import Job

if TYPE_CHECKING:
    from resman.client.client import Client

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 1
OPEN_SECONDS = 90  # the server itself gives up on a runtime after 60
PASSING = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


class NotStartedError(ConflictError):
    """The container does not run yet, and may."""


def may_pass(error: ResmanError) -> bool:
    return isinstance(error, UnreachableError) or (isinstance(error, ApiError) and error.status in PASSING)


class Channel:
    exit_code: int | None = None  # once `output` has ended, and if the exit was seen

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._socket.close()

    async def send(self, frame: bytes | Mapping[str, Any]) -> None:
        """Waits until there is room. What comes after the end is dropped: `output` tells how it ended."""
        with suppress(ConnectionClosed):
            await self._socket.send(frame if isinstance(frame, bytes) else json.dumps(frame))

    async def end_input(self) -> None:
        await self.send({"type": "eof"})

    async def output(self) -> AsyncIterator[bytes]:
        """Raises `ResmanError` if it was refused, or broke off."""
        with suppress(ConnectionClosed):
            async for frame in self._socket:
                if isinstance(frame, str):
                    news = json.loads(frame)
                    if news["type"] == "error":
                        kind = NotStartedError if news.get("waiting") else refusal_with(news.get("status"))
                        raise kind(news["message"], news.get("status"))
                    self.exit_code = news.get("code")
                    return
                if frame:
                    yield frame
        raise UnreachableError(self._socket.close_reason or "The connection to resman broke.")


class _Dial(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # the token must go to no other host


async def open_channel(client: "Client", path: str, job_id: int, body: Mapping[str, Any]) -> Channel:
    """Raises `ResmanError`."""
    address = f"ws{client.url.removeprefix('http')}/api/node/v1"
    handshake = {"path": path, "header": client.authorization, "body": {"jobAddress": job_id, **body}}
    ssl = client.ssl_context if address.startswith("wss") else None
    try:
        # While the job takes no input, the server reads no pings.
        channel = Channel(await _Dial(address, ssl=ssl, compression=None, ping_timeout=None, close_timeout=1))
    except (OSError, WebSocketException) as error:
        raise UnreachableError(f"No WebSocket could be opened to {client.url}: {error}") from None
    try:
        await channel.send(handshake)
        async with asyncio.timeout(OPEN_SECONDS):
            async for _ in channel.output():  # it ends with the first text frame, which is `opened`
                raise UnreachableError(f"The server at {client.url} is older than this client.")
    except BaseException as error:
        await channel.close()
        if isinstance(error, TimeoutError):
            raise UnreachableError(f"No answer from resman at {client.url}.") from None
        raise
    return channel


def _refuse_held(job: Job) -> None:
    if job.hold:
        raise ConflictError(f"Job {job.id} is on hold. `resman release {job.id}` lets it start.")


async def open_once_started(
    client: "Client",
    path: str,
    job_id: int,
    body: Mapping[str, Any],
    say: Callable[[str], object],
    *,
    on_wait: Callable[[Job], None] = _refuse_held,
) -> Channel:
    """Waits for a container that is yet to start, and says why it waits."""
    pause, told = FIRST_PAUSE_SECONDS, None
    while True:
        try:
            return await open_channel(client, path, job_id, body)
        except NotStartedError:
            job = await asyncio.to_thread(client.job, job_id)
        on_wait(job)
        # A start that takes a moment is no news.
        reason = job.pending_reason or ("it is starting" if pause == LONGEST_PAUSE_SECONDS and not told else told)
        if reason != told:
            say(f"job {job.id} waits: {reason}")
        await asyncio.sleep(pause)
        pause, told = min(1.3 * pause, LONGEST_PAUSE_SECONDS), reason
