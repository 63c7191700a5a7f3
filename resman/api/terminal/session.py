"""A command inside a job over a WebSocket, for the Node API's `/terminal` and for the admin."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import Field
from starlette.websockets import WebSocket

from jobs import access, relay
from jobs.models import Attempt, Job
from jobs.sessions import entering
from jobs.util import limits
from plugins.channels import TerminalSize
from resman.api import parsing
from resman.api.node.sockets import Handshake
from resman.api.streaming.threads import DatabaseThreads
from resman.api.terminal import frames
from resman.api.terminal.frames import Cells

Identify = Callable[[], tuple[access.Caller, Job]]
Shape = TypeVar("Shape", bound=parsing.Body)


class ContainerChoice(parsing.Body):
    op: str | None = None
    replica: Annotated[int, Field(ge=0, le=limits.MAX_REPLICAS)] | None = None  # the format has none


class ExecRequest(ContainerChoice):
    cols: Cells = 80
    rows: Cells = 24
    # The format has none of these.
    command: list[str] = []
    tty: bool = True
    acknowledge: bool = False


def read_body(shape: type[Shape], handshake: Handshake) -> Shape:
    limits.check_json(dict(handshake.body))
    return parsing.parse(shape, handshake.body, "body")


@dataclass(frozen=True, slots=True)
class Terminal:
    """A handler for `Sockets`. `entrance` returns what names the caller and the job, now and at each later check."""

    threads: DatabaseThreads
    way: str
    entrance: Callable[[Handshake], Identify]

    async def __call__(self, socket: WebSocket, handshake: Handshake) -> None:
        async with frames.telling_errors(socket, in_detail=handshake.body.get("acknowledge") is True):
            wish, identify = read_body(ExecRequest, handshake), self.entrance(handshake)
            command = wish.command or entering.SHELL

            def enter() -> Attempt:
                return entering.enter(*identify(), way=self.way, op=wish.op, replica=wish.replica, command=command)

            def check() -> None:
                entering.check_permitted(*identify())

            attempt, size = await self.threads.run(enter), TerminalSize(wish.cols, wish.rows) if wish.tty else None
            async with await relay.open_session(attempt, command, size) as session:
                if wish.acknowledge:
                    await frames.acknowledge(socket)
                await frames.converse(socket, session, self.threads, check, names_streams=not wish.tty)
        if wish.acknowledge:
            await frames.await_leaving(socket)
