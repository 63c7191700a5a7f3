"""The SSH server for a connection that has logged in by other means."""

import socket
from contextlib import suppress
from functools import partial

import asyncssh

from resman.api.streaming.threads import DatabaseThreads
from resman.ssh.visitor import Login, Visitor, derived_host_key, server_options


class TrustedVisitor(Visitor):
    def begin_auth(self, username: str) -> bool:
        return False


async def serve(connected: socket.socket, threads: DatabaseThreads, address: str, login: Login) -> None:
    """Returns when either end has closed the connection."""
    options = server_options(partial(TrustedVisitor, threads, address, login), derived_host_key())
    with suppress(OSError, asyncssh.Error):  # the client has left, or does not speak SSH
        await (await asyncssh.run_server(connected, **options)).wait_closed()
