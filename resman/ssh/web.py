"""`/ssh`: an SSH connection inside a WebSocket, whose token has already said who logs in, and to which job."""

import asyncio
import socket as sockets
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from starlette.websockets import WebSocket

from jobs.models import Attempt
from jobs.sessions import entering
from resman.api.node.sockets import Handshake
from resman.api.node.terminal import by_token
from resman.api.streaming.threads import DatabaseThreads
from resman.api.terminal import frames, keepalive
from resman.api.terminal.session import ContainerChoice, Identify, read_body
from resman.middleware.request_ids import address_of

READ_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class TokenLogin:
    identify: Identify
    op: str | None
    replica: int | None

    def check(self) -> None:
        """A connection that outlived its job would hold its local ports, and `ssh` might reuse it for the name."""
        caller, job = self.identify()
        entering.check_permitted(caller, job)
        entering.check_live(job)

    def enter(self, command: Sequence[str]) -> Attempt:
        return entering.enter(*self.identify(), way="ssh", op=self.op, replica=self.replica, command=command)

    def reach_port(self, port: int) -> Attempt:
        return entering.reach_port(*self.identify(), way="ssh", op=self.op, replica=self.replica, port=port)


@dataclass(frozen=True, slots=True)
class SshSocket:
    threads: DatabaseThreads

    async def __call__(self, socket: WebSocket, handshake: Handshake) -> None:
        async with frames.telling_errors(socket):
            wish = read_body(ContainerChoice, handshake)
            login = TokenLogin(by_token(handshake), wish.op, wish.replica)
            await self.threads.run(lambda: entering.choose(*login.identify(), wish.op, wish.replica))
            server = await asyncio.to_thread(_server_module)
            await frames.acknowledge(socket)
            ours, theirs = sockets.socketpair()
            reader, writer = await asyncio.open_connection(sock=ours)
            with closing(writer):
                serving = asyncio.create_task(server.serve(theirs, self.threads, address_of(handshake.request), login))
                await keepalive.until_one_ends(_pass_output(reader, socket), _pass_input(socket, writer))
            await serving
        await frames.await_leaving(socket)


@cache
def _server_module() -> Any:
    """A web process that no one uses for SSH is spared the memory."""
    with warnings.catch_warnings(action="ignore"):  # asyncssh names algorithms that cryptography has deprecated
        return import_module("resman.ssh.trusted")


async def _pass_output(reader: asyncio.StreamReader, socket: WebSocket) -> None:
    with suppress(ConnectionError):
        while data := await reader.read(READ_BYTES):
            await socket.send_bytes(data)
    await socket.send_json({"type": "exit", "code": None})


async def _pass_input(socket: WebSocket, writer: asyncio.StreamWriter) -> None:
    async for frame in frames.received(socket):
        if writer.is_closing():  # the output tells
            continue
        if isinstance(frame, str):
            writer.write_eof()
            await frames.await_leaving(socket)
            return
        with suppress(ConnectionError):
            writer.write(frame)
            await writer.drain()
