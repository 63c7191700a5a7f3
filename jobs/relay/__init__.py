"""Live channels into containers, for processes that call no runtime. The engine's supervisor holds the other end."""

from jobs.relay.client import RemoteChannel, open_attachment, open_forward, open_port, open_session
from jobs.relay.protocol import NotOpenedError, RelayError

__all__ = [
    "NotOpenedError",
    "RelayError",
    "RemoteChannel",
    "open_attachment",
    "open_forward",
    "open_port",
    "open_session",
]
