"""Connections to a job's ports. A job has the machine's network, so only those on which it listens are its own."""

import socket
from collections.abc import Iterator
from contextlib import suppress

import psutil

from plugins.channels import Channel, Output
from plugins.errors import RefusedError, UnreachableError
from plugins.process.attempt import Attempt
from plugins.process.strays import is_marked
from plugins.process.supervisor import files
from plugins.values import LOOPBACK, Phase

CONNECT_SECONDS = 10
READ_BYTES = 64 * 1024
WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


def forward(attempt: Attempt | None, port: int) -> Channel:
    if not attempt or attempt.phase() is not Phase.RUNNING:
        raise RefusedError("the job's process is not running")
    for address in _listening_addresses(attempt, port):
        with suppress(OSError):
            return Forward(socket.create_connection((WILDCARDS.get(address, address), port), CONNECT_SECONDS))
    raise RefusedError(f"nothing in the job listens on port {port}")


def _listening_addresses(attempt: Attempt, port: int) -> Iterator[str]:
    for process in _processes(attempt):
        with suppress(psutil.Error):
            listeners = [each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
            yield from (each.ip for each in listeners if each and each.port == port)


def _processes(attempt: Attempt) -> Iterator[psutil.Process]:
    """Its main process with its descendants, and then those that have detached or were run beside it."""
    with suppress(psutil.Error, KeyError):
        main = psutil.Process(int(files.read_record(attempt.folder / files.RUNNING)["pid"]))
        yield from (main, *main.children(recursive=True))
    yield from (each for each in psutil.process_iter() if is_marked(each, attempt.id))


class Forward(Channel):
    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(None)
        self._socket = connected

    def receive(self) -> Output | None:
        try:
            data = self._socket.recv(READ_BYTES)
        except OSError as error:
            raise UnreachableError(f"the connection to the job broke: {error}") from None
        return Output(data) if data else None

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise UnreachableError(f"the connection to the job has ended: {error}") from None

    def end_input(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes whoever waits
        self._socket.close()
