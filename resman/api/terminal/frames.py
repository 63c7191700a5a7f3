"""Joins a WebSocket to a channel into a job. docs/reference/sessions.md has the frames."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from jobs import relay
from jobs.sessions import entering
from jobs.util.errors import ConflictError, UnavailableError
from plugins.channels import TerminalSize
from resman.api import parsing
from resman.api.node import errors
from resman.api.streaming.threads import DatabaseThreads
from resman.api.terminal import keepalive

MAX_FRAME_BYTES = 1024**2
MAX_CELLS = 10_000  # in a row or a column
STDOUT, STDERR = b"\1", b"\2"  # without a terminal, each frame of a command's output begins with one
LEAVING_SECONDS = 60

Cells = Annotated[int, Field(ge=1, le=MAX_CELLS)]


class Stdin(parsing.Body):
    type: Literal["stdin"]
    data: str


class Resize(parsing.Body):
    type: Literal["resize"]
    cols: Cells
    rows: Cells


class EndOfInput(parsing.Body):
    type: Literal["eof"]


_FRAME: TypeAdapter[Stdin | Resize | EndOfInput] = TypeAdapter(Stdin | Resize | EndOfInput)


@asynccontextmanager
async def telling_errors(socket: WebSocket, *, in_detail: bool = True) -> AsyncIterator[None]:
    """In a frame, since a close frame has room for only a part of a sentence."""
    try:
        try:
            yield
        except relay.NotOpenedError as error:
            raise ConflictError(str(error)) from None
        except relay.RelayError as error:
            raise UnavailableError(str(error)) from None
    except WebSocketDisconnect:
        raise
    except Exception as error:
        if described := errors.describe(error, conflict=409):
            detail = {"status": described[0], "waiting": isinstance(error, entering.NotStartedError)}
            await socket.send_json({"type": "error", "message": described[1], **(detail if in_detail else {})})
        raise


async def acknowledge(socket: WebSocket) -> None:
    await socket.send_json({"type": "opened"})


async def converse(
    socket: WebSocket,
    channel: relay.RemoteChannel,
    threads: DatabaseThreads,
    check: Callable[[], object],
    *,
    names_streams: bool,
) -> None:
    """Returns when the output has ended. Raises `WebSocketDisconnect`, `RelayError`, or the refusal of `check`."""
    await keepalive.until_one_ends(
        _pass_output(channel, socket, names_streams),
        _pass_input(socket, channel),
        keepalive.keep_checking(threads, check),
    )


async def await_leaving(socket: WebSocket) -> None:
    """To close first could reset the connection, and drop output that a slow client has yet to read."""
    with suppress(TimeoutError):
        async with asyncio.timeout(LEAVING_SECONDS):
            while socket.client_state == WebSocketState.CONNECTED:
                await socket.receive()


async def received(socket: WebSocket) -> AsyncIterator[str | bytes]:
    """Ends by raising `WebSocketDisconnect`."""
    while (message := await socket.receive())["type"] != "websocket.disconnect":
        frame = message.get("text") or message.get("bytes") or b""
        if len(frame) > MAX_FRAME_BYTES:
            raise errors.BadRequestError(f"A frame has at most {MAX_FRAME_BYTES} bytes.")
        yield frame
    raise WebSocketDisconnect


async def _pass_output(channel: relay.RemoteChannel, socket: WebSocket, names_streams: bool) -> None:
    while output := await channel.receive():
        await socket.send_bytes((STDERR if output.is_error else STDOUT) + output.data if names_streams else output.data)
    await socket.send_json({"type": "exit", "code": channel.exit_code})


async def _pass_input(socket: WebSocket, channel: relay.RemoteChannel) -> None:
    async for frame in received(socket):
        await keepalive.until_one_ends(_obey(frame, channel), _notice_leaving(socket))


async def _obey(frame: str | bytes, channel: relay.RemoteChannel) -> None:
    if isinstance(frame, bytes):
        return await channel.send(frame)
    try:
        order = _FRAME.validate_json(frame)
    except ValidationError:
        raise errors.BadRequestError(
            "A text frame is JSON: {type: stdin, data}, {type: resize, cols, rows} or {type: eof}."
        ) from None
    if isinstance(order, Stdin):
        return await channel.send(order.data.encode())
    if isinstance(order, Resize):
        return await channel.resize(TerminalSize(order.cols, order.rows))
    return await channel.end_input()


async def _notice_leaving(socket: WebSocket) -> None:
    """While the command takes no input the socket is not read, so only a write can find that the client has gone."""
    while True:
        await asyncio.sleep(keepalive.RECHECK_SECONDS)
        await socket.send_bytes(b"")
