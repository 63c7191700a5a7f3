"""What an SSH connection may do in its job, whichever way it has logged in: commands, SFTP and `ssh -L`."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Protocol

import asyncssh
from asyncssh.stream import SSHTCPStreamSession

from jobs import relay
from jobs.models import Attempt
from jobs.sessions import entering, host_key
from jobs.util import origin
from jobs.util.errors import ConflictError
from resman.api.errors import DATABASE_ERRORS
from resman.api.node import errors
from resman.api.streaming.threads import DatabaseThreads
from resman.api.terminal import keepalive
from resman.ssh import session
from resman.ssh.remote_shell import RemoteShell
from resman.ssh.sftp import JobFiles

logger = logging.getLogger(__name__)

MAX_SESSIONS = 10  # on one connection
LOGIN_SECONDS = 30
KEEPALIVE_SECONDS = 15
FAILED = 255  # the status with which `ssh` reports its own failures
JOBS_OWN_HOSTS = ("localhost", "127.0.0.1", "::1")


class Login(Protocol):
    """Each call reads the database, and raises the refusal if its user may no longer enter the job."""

    def check(self) -> object: ...

    def enter(self, command: Sequence[str]) -> Attempt: ...

    def reach_port(self, port: int) -> Attempt: ...


class Visitor(asyncssh.SSHServer):
    """One connection. Its base class refuses every way to log in, and all other forwarding."""

    def __init__(self, threads: DatabaseThreads, address: str = "", login: Login | None = None) -> None:
        self._threads, self._address, self._login = threads, address, login
        self._sessions = 0
        self._watching: asyncio.Task[None] | None = None

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def connection_lost(self, exc: Exception | None) -> None:
        if self._watching:
            self._watching.cancel()

    def auth_completed(self) -> None:
        self._watching = asyncio.create_task(self._watch())

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Awaitable[Any]:
        if dest_host.lower() not in JOBS_OWN_HOSTS or not 0 < dest_port < 2**16:
            words = "Only the job's own ports are forwarded. Name the host as localhost."
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, words)
        return self._forward(dest_port)

    async def run(self, process: asyncssh.SSHServerProcess[bytes]) -> int | None:
        if process.subsystem:
            raise ConflictError("The only subsystem is sftp.")
        if "\0" in (process.command or ""):
            raise ConflictError("A command cannot hold NUL.")
        command = ("sh", "-c", process.command) if process.command else entering.SHELL
        async with self._session(command) as attempt:
            return await session.run(process, attempt, command)

    @asynccontextmanager
    async def file_shell(self, client: asyncssh.SSHServerChannel[bytes]) -> AsyncIterator[RemoteShell]:
        try:
            async with self._session(["sftp"]) as attempt, await relay.open_session(attempt, ["sh"], None) as channel:
                # A script may never end, as when it reads a FIFO.
                leaving = asyncio.create_task(_close_after(client, channel))
                try:
                    yield RemoteShell(channel)
                finally:
                    leaving.cancel()
        except Exception as error:
            raise asyncssh.SFTPFailure(sentence(error)) from None

    @asynccontextmanager
    async def _session(self, command: Sequence[str]) -> AsyncIterator[Attempt]:
        if self._sessions >= MAX_SESSIONS:
            raise ConflictError(f"A connection has at most {MAX_SESSIONS} sessions.")
        self._sessions += 1
        try:
            yield await self._audited(lambda login: login.enter(command))
        finally:
            self._sessions -= 1

    async def _forward(self, port: int) -> SSHTCPStreamSession[bytes]:
        try:
            channel = await relay.open_forward(await self._audited(lambda login: login.reach_port(port)), port)
        except Exception as error:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, sentence(error)) from None
        if self._connection.is_closed():  # then the session never starts
            await channel.close()
        return SSHTCPStreamSession[bytes](partial(session.forward, channel))

    async def _audited(self, enter: Callable[[Login], Attempt]) -> Attempt:
        assert self._login
        with origin.serving(origin.Origin(secrets.token_hex(16), self._address)):
            return await self._threads.run(partial(enter, self._login))

    async def _watch(self) -> None:
        assert self._login
        try:
            await keepalive.keep_checking(self._threads, self._login.check)
        except Exception as error:
            self._connection.disconnect(asyncssh.DISC_BY_APPLICATION, sentence(error))


def server_options(visitor: Callable[[], Visitor], key: asyncssh.SSHKey) -> dict[str, Any]:
    return {
        "config": None,
        "server_factory": visitor,
        "server_host_keys": [key],
        "server_version": "resman",
        "process_factory": _serve,
        "sftp_factory": lambda channel: JobFiles(channel, channel.get_connection().get_owner().file_shell(channel)),
        "encoding": None,
        "line_editor": False,
        "agent_forwarding": False,
        "gss_host": None,
        "compression_algs": None,
        "login_timeout": LOGIN_SECONDS,
        "keepalive_interval": KEEPALIVE_SECONDS,
    }


def derived_host_key() -> asyncssh.SSHKey:
    return asyncssh.import_private_key(host_key.private_bytes())


def sentence(error: Exception) -> str:
    if isinstance(error, relay.RelayError):
        return str(error)
    if isinstance(error, DATABASE_ERRORS):
        logger.warning("The database did not answer: %s", error)
        return "The database is not available. Try again."
    if described := errors.describe(error):
        return described[1]
    logger.error("An SSH connection met an unexpected error", exc_info=error)
    return "The server failed. Its log says why."


async def _close_after(client: asyncssh.SSHServerChannel[bytes], channel: relay.RemoteChannel) -> None:
    await client.wait_closed()
    await channel.close()


async def _serve(process: asyncssh.SSHServerProcess[bytes]) -> None:
    visitor: Any = process.channel.get_connection().get_owner()

    async def run() -> None:
        try:
            code = await visitor.run(process)
        except Exception as error:
            code, ending = None, "\n" if process.term_type is None else "\r\n"
            with suppress(OSError):
                process.stderr.write(f"resman: {sentence(error)}{ending}".encode(errors="replace"))
        process.exit(FAILED if code is None else code)

    await keepalive.until_one_ends(run(), process.channel.wait_closed())
