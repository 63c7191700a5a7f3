"""Serves HTTP on some sockets and HTTPS on others, which uvicorn's own server cannot."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from functools import partial

import uvicorn

HANDSHAKE_SECONDS = 20


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, secure: Sequence[socket.socket], context: ssl.SSLContext | None) -> None:
        super().__init__(config)
        self._secure, self._context = secure, context

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        shared = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
        for listener in self._secure:
            server = await asyncio.get_running_loop().create_server(
                partial(self.config.http_protocol_class, **shared),
                sock=listener,
                backlog=self.config.backlog,
                ssl=self._context,
                ssl_handshake_timeout=HANDSHAKE_SECONDS,
            )
            self.servers.append(server)
