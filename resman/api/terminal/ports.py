"""`/port`: one TCP connection to a port of a job."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from starlette.websockets import WebSocket

from jobs import relay
from jobs.models import Attempt
from jobs.sessions import entering
from resman.api.node.sockets import Handshake
from resman.api.node.terminal import by_token
from resman.api.streaming.threads import DatabaseThreads
from resman.api.terminal import frames
from resman.api.terminal.session import ContainerChoice, read_body


class PortRequest(ContainerChoice):
    port: Annotated[int, Field(ge=1, le=65535)]
    connect: bool = True  # without it, the answer only says whether a connection would be allowed


@dataclass(frozen=True, slots=True)
class Port:
    threads: DatabaseThreads

    async def __call__(self, socket: WebSocket, handshake: Handshake) -> None:
        async with frames.telling_errors(socket):
            wish, identify = read_body(PortRequest, handshake), by_token(handshake)

            def enter() -> Attempt:
                return entering.reach_port(*identify(), way="api", op=wish.op, replica=wish.replica, port=wish.port)

            def check() -> None:
                entering.check_permitted(*identify())

            if not wish.connect:
                await self.threads.run(lambda: entering.choose(*identify(), wish.op, wish.replica))
                await frames.acknowledge(socket)
                return
            async with await relay.open_forward(await self.threads.run(enter), wish.port) as channel:
                await frames.acknowledge(socket)
                await frames.converse(socket, channel, self.threads, check, names_streams=False)
        await frames.await_leaving(socket)
