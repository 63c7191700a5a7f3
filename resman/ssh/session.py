"""Joins an SSH channel to a command inside a container, or to one of its ports."""

from collections.abc import Sequence
from contextlib import closing, suppress

import asyncssh

from jobs import relay
from jobs.models import Attempt
from plugins.channels import TerminalSize
from resman.api.terminal import keepalive
from resman.api.terminal.frames import MAX_CELLS

READ_BYTES = 32 * 1024


async def run(process: asyncssh.SSHServerProcess[bytes], attempt: Attempt, command: Sequence[str]) -> int | None:
    """Returns the command's exit code, if it was seen."""
    size = None if process.term_type is None else _size(*process.term_size[:2])
    async with await relay.open_session(attempt, command, size) as session:
        await keepalive.until_one_ends(_pass_output(session, process), _pass_input(process, session))
        return session.exit_code


async def forward(
    channel: relay.RemoteChannel, reader: asyncssh.SSHReader[bytes], writer: asyncssh.SSHWriter[bytes]
) -> None:
    async def pass_output() -> None:
        while output := await channel.receive():
            writer.write(output.data)
            await writer.drain()

    async def pass_input() -> None:
        while data := await reader.read(READ_BYTES):
            await channel.send(data)
        await channel.end_input()
        await writer.channel.wait_closed()

    async with channel:
        with closing(writer), suppress(OSError, asyncssh.Error, relay.RelayError):  # either end has gone
            await keepalive.until_one_ends(pass_output(), pass_input(), writer.channel.wait_closed())


async def _pass_output(session: relay.RemoteChannel, process: asyncssh.SSHServerProcess[bytes]) -> None:
    while output := await session.receive():
        stream = process.stderr if output.is_error else process.stdout
        try:
            stream.write(output.data)
            await stream.drain()
        except (OSError, asyncssh.Error):  # the client has gone
            return


async def _pass_input(process: asyncssh.SSHServerProcess[bytes], session: relay.RemoteChannel) -> None:
    while not process.stdin.at_eof():
        try:
            await session.send(await process.stdin.read(READ_BYTES))
        except asyncssh.TerminalSizeChanged as change:
            await session.resize(_size(change.width, change.height))
        except (asyncssh.BreakReceived, asyncssh.SignalReceived):
            continue
        except (OSError, asyncssh.Error):  # the client has gone
            return
    if process.term_type is None:  # a terminal's input has no end
        await session.end_input()
    await process.channel.wait_closed()


def _size(columns: int, rows: int) -> TerminalSize:
    """A client that has no terminal of its own says 0."""
    return TerminalSize(min(columns, MAX_CELLS) or 80, min(rows, MAX_CELLS) or 24)
