"""Forwards a port of this machine to a port of a job."""

import asyncio
import errno
import logging
import socket
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from threading import Thread
from typing import TYPE_CHECKING, Self

from resman.client.channels import may_pass, open_channel, open_once_started
from resman.client.errors import ResmanError

if TYPE_CHECKING:
    from resman.client.client import Client

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
READ_BYTES = 32 * 1024
BACKLOG = 256
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class PortForward:
    """It holds its local port from the start, and serves it on a thread of its own once it is aimed at a job."""

    def __init__(self, port: int, local_port: int = 0, on_error: Callable[[str], object] = logger.warning) -> None:
        """With a `local_port` of 0, a free one is chosen."""
        if not (0 < port < 2**16 and 0 <= local_port < 2**16):
            raise ValueError("A port is a number from 1 to 65535.")
        self.port, self._on_error = port, on_error
        self._listener = _listen(local_port)
        self.local_port: int = self._listener.getsockname()[1]
        self._running = ExitStack()
        self._running.callback(self._listener.close)

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.local_port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the local port, and ends its connections."""
        self._running.close()

    def aim_at(self, client: "Client", job_id: int, *, op: str | None = None, replica: int | None = None) -> None:
        self._client, self._job_id, self._target = client, job_id, {"op": op, "replica": replica, "port": self.port}
        runner, closed = asyncio.Runner(loop_factory=asyncio.new_event_loop), asyncio.Event()
        self._loop = runner.get_loop()

        def serve() -> None:
            with runner:
                runner.run(self._serve(closed))

        (thread := Thread(target=serve, name=f"resman-port-{self.local_port}", daemon=True)).start()
        self._running.callback(thread.join)
        self._running.callback(self._loop.call_soon_threadsafe, closed.set)

    def await_job(self, say: Callable[[str], object] = logger.info) -> None:
        """Returns once the job runs. Raises `ResmanError` if it will not, or may not be entered."""

        async def ask() -> None:
            body = {**self._target, "connect": False}
            channel = await open_once_started(self._client, "/port", self._job_id, body, say)
            await channel.close()

        asyncio.run_coroutine_threadsafe(ask(), self._loop).result()

    async def _serve(self, closed: asyncio.Event) -> None:
        server = await asyncio.start_server(self._connect, sock=self._listener, backlog=BACKLOG)
        await closed.wait()
        server.close()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._carry(reader, writer)
            writer.close()
        except (ResmanError, OSError, asyncio.CancelledError) as error:
            if isinstance(error, ResmanError):
                self._on_error(f"a connection to port {self.port} failed: {error}")
            # A plain close would pass a part of the answer for the whole.
            with suppress(OSError):
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            writer.transport.abort()

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        awaits_answer = may_have_left = False

        async def pass_input() -> None:
            nonlocal awaits_answer, may_have_left
            try:
                while data := await reader.read(READ_BYTES):
                    awaits_answer = True
                    await channel.send(data)
                may_have_left = not awaits_answer
                await channel.end_input()
            except OSError:
                if carrying:
                    carrying.cancel()

        carrying = asyncio.current_task()
        writer.transport.set_write_buffer_limits(0)  # so that nothing is left to write at the end
        async with await open_channel(self._client, "/port", self._job_id, self._target) as channel:
            sending = asyncio.create_task(pass_input())
            try:
                async for data in channel.output():
                    awaits_answer = may_have_left = False
                    writer.write(data)
                    await writer.drain()
            except ResmanError as error:
                if may_have_left and may_pass(error):  # as a browser does all the time, so it is reset without a word
                    raise ConnectionAbortedError from None
                raise
            finally:
                sending.cancel()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port), backlog=BACKLOG)
    except OSError as error:
        cause = {errno.EADDRINUSE: "is in use", errno.EACCES: "is only for root"}.get(error.errno or 0)
        if not cause:
            raise
        raise ResmanError(f"The local port {port} {cause}. Choose another, or 0 for any free one.") from None
