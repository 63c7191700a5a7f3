"""Ports on loopback, the only address that a local installation listens on unless told otherwise."""

import socket

LOOPBACK = "127.0.0.1"


def claim(port: int, host: str = LOOPBACK) -> int:
    """Binds the port, or any free one for 0, and lets it go again. Raises OSError where a server would."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))
        return probe.getsockname()[1]


def free_port(preferred: int = 0) -> int:
    try:
        return claim(preferred)
    except OSError:
        return claim(0)
