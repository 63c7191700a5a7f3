"""Joins this process's input and output to a channel into a job."""

import asyncio
import os
import select
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread

from resman.client.channels import Channel

STDIN, STDOUT, STDERR = 0, 1, 2
READ_BYTES = 32 * 1024


class Streams:
    """It may serve one channel after another, within one event loop."""

    def __init__(self, *, has_terminal: bool, names_streams: bool | None = None) -> None:
        self._has_terminal = has_terminal
        self._names_streams = not has_terminal if names_streams is None else names_streams
        self._input: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._reader: Thread | None = None

    async def converse(self, channel: Channel) -> int | None:
        """Returns the exit code, if it was seen. Raises `ResmanError`."""
        loop = asyncio.get_running_loop()
        async with channel:
            with ExitStack() as stack:
                if self._has_terminal and os.isatty(STDIN):
                    stack.enter_context(_raw_mode())
                    loop.add_signal_handler(signal.SIGWINCH, lambda: loop.create_task(_resize(channel)))
                    stack.callback(loop.remove_signal_handler, signal.SIGWINCH)
                    await _resize(channel)  # it may have changed while the job waited
                if not self._reader:
                    # Not one of the loop's own threads, for which it would wait: a read may never return.
                    self._reader = Thread(target=self._read, args=[loop], daemon=True)
                    self._reader.start()
                stack.callback(loop.create_task(self._pass_input(channel)).cancel)
                async for frame in channel.output():
                    await asyncio.to_thread(
                        _write, *((frame[0], frame[1:]) if self._names_streams else (STDOUT, frame))
                    )
        return channel.exit_code

    async def _pass_input(self, channel: Channel) -> None:
        while data := await self._input.get():
            await channel.send(data)
        if not self._has_terminal:
            await channel.end_input()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        data = b"-"
        while data:
            data = _next_input()
            handing_over = self._input.put(data)
            try:
                asyncio.run_coroutine_threadsafe(handing_over, loop).result()
            except Exception:  # the loop has ended
                handing_over.close()
                return


def terminal_size() -> dict[str, int]:
    for descriptor in (STDIN, STDOUT):
        with suppress(OSError):
            if all(size := os.get_terminal_size(descriptor)):
                return {"cols": size.columns, "rows": size.lines}
    return {}


async def _resize(channel: Channel) -> None:
    if size := terminal_size():
        await channel.send({"type": "resize", **size})


def _next_input() -> bytes:
    while True:
        try:
            return os.read(STDIN, READ_BYTES)
        except BlockingIOError:  # another program has left it so
            select.select([STDIN], [], [])
        except OSError:
            return b""


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


@contextmanager
def _raw_mode() -> Iterator[None]:
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSADRAIN)  # which keeps what was typed ahead
    try:
        yield
    finally:
        with suppress(termios.error):  # its window has been closed
            termios.tcsetattr(STDIN, termios.TCSADRAIN, before)
