"""`resman exec`, which joins this process's streams to the Node API's `/terminal`."""

import asyncio
import json
import os
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread
from typing import Any

import click
from websockets.asyncio.client import ClientConnection
from websockets.asyncio.client import connect as Dial
from websockets.exceptions import ConnectionClosed, WebSocketException

from resman.cli.connection import connect
from resman.cli.errors import SIGNALLED, CommandError, in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.parameters import job_argument
from resman.client import Client

STDIN, STDOUT, STDERR = 0, 1, 2
READ_BYTES = 32 * 1024


@click.command("exec")
@job_argument
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--op", help="The op of a flow. It is needed only if several ops are running.")
@click.option(
    "--replica", type=click.IntRange(0), metavar="N", help="The replica's index. By default, the first that is running."
)
@click.option(
    "--tty/--no-tty",
    "wants_tty",
    default=None,
    help="Whether to give the command a terminal. By default it gets one if your input and output are terminals.",
)
def execute(
    job: int | str, command: tuple[str, ...], op: str | None, replica: int | None, wants_tty: bool | None
) -> None:
    """Run a command, or a shell, inside a running job.

    The exit code is the command's own, or 125 if resman failed.
    """
    with in_one_line(RESMAN_FAILED), connect() as client:
        has_tty = os.isatty(STDIN) and os.isatty(STDOUT) if wants_tty is None else wants_tty
        body = {"jobAddress": client.job(job, unique=True).id, "op": op, "replica": replica, "command": command}
        handshake = {"path": "/terminal", "header": client.authorization, "body": body | {"tty": has_tty} | _size()}
        code = asyncio.run(_converse(client, handshake, has_tty))
    raise click.exceptions.Exit(code)


class _DialWithoutRedirects(Dial):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # the token must go to no other host


async def _converse(client: Client, handshake: dict[str, Any], has_tty: bool) -> int:
    url = client.url
    address = f"ws{url.removeprefix('http')}/api/node/v1"
    ssl = client.ssl_context if address.startswith("wss") else None
    try:
        # While the command takes no input, the server reads no pings.
        socket = await _DialWithoutRedirects(address, ssl=ssl, compression=None, ping_timeout=None, close_timeout=1)
    except (OSError, WebSocketException) as error:
        raise CommandError(f"No WebSocket could be opened to {url}: {error}", RESMAN_FAILED) from None
    async with socket:
        loop, ending = asyncio.get_running_loop(), asyncio.create_task(_pass_output(socket, has_tty))
        await socket.send(json.dumps(handshake))
        with ExitStack() as stack:
            if has_tty and os.isatty(STDIN):
                stack.enter_context(_raw_mode())
                loop.add_signal_handler(signal.SIGTERM, ending.cancel)  # so that the mode is restored
                loop.add_signal_handler(signal.SIGWINCH, lambda: loop.create_task(_resize(socket)))
            # Not the loop's own threads, for which it would wait: a read may never return.
            Thread(target=_pass_input, args=(socket, loop, has_tty), daemon=True).start()
            await asyncio.wait([ending])
            return SIGNALLED + signal.SIGTERM if ending.cancelled() else ending.result()


async def _pass_output(socket: ClientConnection, has_tty: bool) -> int:
    with suppress(ConnectionClosed):
        async for frame in socket:
            if isinstance(frame, str):
                return _exit_code(json.loads(frame))
            if frame:
                await asyncio.to_thread(_write, *((STDOUT, frame) if has_tty else (frame[0], frame[1:])))
    raise CommandError(socket.close_reason or "The connection to resman broke.", RESMAN_FAILED)


def _exit_code(frame: dict[str, Any]) -> int:
    if frame.get("code") is None:
        raise CommandError(frame.get("message", "The command's exit was not seen."), RESMAN_FAILED)
    return frame["code"]


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _pass_input(socket: ClientConnection, loop: asyncio.AbstractEventLoop, has_tty: bool) -> None:
    def send(frame: str | bytes) -> None:
        asyncio.run_coroutine_threadsafe(socket.send(frame), loop).result()

    with suppress(Exception):  # the session has ended, and its output says how
        with suppress(OSError):
            while data := os.read(STDIN, READ_BYTES):
                send(data)
        if not has_tty:
            send(json.dumps({"type": "eof"}))


async def _resize(socket: ClientConnection) -> None:
    if size := _size():
        with suppress(ConnectionClosed):
            await socket.send(json.dumps({"type": "resize", **size}))


def _size() -> dict[str, int]:
    for descriptor in (STDIN, STDOUT):
        with suppress(OSError):
            if all(size := os.get_terminal_size(descriptor)):
                return {"cols": size.columns, "rows": size.lines}
    return {}


@contextmanager
def _raw_mode() -> Iterator[None]:
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSADRAIN)  # which keeps what was typed ahead
    try:
        yield
    finally:
        termios.tcsetattr(STDIN, termios.TCSADRAIN, before)
