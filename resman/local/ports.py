"""Listening on ports. A local installation listens only on loopback, unless it is told otherwise."""

import errno
import socket
from collections.abc import Iterable

from resman.local.errors import LocalError

LOOPBACK = "127.0.0.1"


class ListenError(LocalError):
    def __init__(self, host: str, port: int, why: str) -> None:
        super().__init__(f"Cannot listen on {host}:{port}: {why}.")
        self.host, self.port, self.why = host, port, why


def claim(port: int, host: str = LOOPBACK) -> int:
    """Binds the port, or any free one for 0, and lets it go again. Raises OSError where a server would."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))
        return probe.getsockname()[1]


def free_port(preferred: int = 0, host: str = LOOPBACK) -> int:
    try:
        return claim(preferred, host)
    except OSError:
        return claim(0, host)


def listen(hosts: Iterable[str], port: int) -> list[socket.socket]:
    """A socket on each address of each host. uvicorn and asyncssh take one host, or any number of sockets."""
    listeners: dict[tuple[object, ...], socket.socket] = {}
    for host in hosts:
        try:
            found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
            for family, _, _, _, address in found:
                try:
                    listeners[address] = listeners.get(address) or socket.create_server(address, family=family)
                except OSError as error:
                    # `localhost` may also name ::1 on a machine without IPv6.
                    lacks_ipv6 = family == socket.AF_INET6 and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
                    if not (lacks_ipv6 and any(each[0] == socket.AF_INET for each in found)):
                        raise
        except OSError as error:
            for listener in listeners.values():
                listener.close()
            why = str(error.strerror).partition(" (")[0]  # the rest repeats the address
            raise ListenError(host, port, why) from None
    for listener in listeners.values():  # asyncio sets this only on the connections of sockets that it made
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return list(listeners.values())
