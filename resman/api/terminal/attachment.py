"""`/attach`: the input and output of an interactive job's own command."""

from dataclasses import dataclass
from functools import partial

from starlette.websockets import WebSocket

from jobs import relay, state
from jobs.models import Attempt
from jobs.sessions import entering
from jobs.util.errors import ConflictError
from plugins.channels import TerminalSize
from plugins.values import Interaction
from resman.api import parsing
from resman.api.node.sockets import Handshake
from resman.api.node.terminal import by_token
from resman.api.streaming.threads import DatabaseThreads
from resman.api.terminal import frames
from resman.api.terminal.frames import Cells
from resman.api.terminal.session import read_body


class AttachRequest(parsing.Body):
    cols: Cells = 80
    rows: Cells = 24


@dataclass(frozen=True, slots=True)
class Attachment:
    threads: DatabaseThreads

    async def __call__(self, socket: WebSocket, handshake: Handshake) -> None:
        async with frames.telling_errors(socket):
            wish, identify = read_body(AttachRequest, handshake), by_token(handshake)
            attempt = await self.threads.run(lambda: entering.attach(*identify()))
            is_piped = attempt.job.interactive == Interaction.PIPE

            def check() -> None:
                entering.check_permitted(*identify())

            async with await self._open(attempt, None if is_piped else TerminalSize(wish.cols, wish.rows)) as channel:
                try:
                    await frames.acknowledge(socket)
                    await frames.converse(socket, channel, self.threads, check, names_streams=is_piped)
                except BaseException:
                    if is_piped:  # what was under way is lost, so no one can go on with it
                        await self.threads.run(partial(state.stop_abandoned, attempt.job))
                    raise
        await frames.await_leaving(socket)

    async def _open(self, attempt: Attempt, size: TerminalSize | None) -> relay.RemoteChannel:
        is_first = await self.threads.run(partial(state.claim_first_attachment, attempt))
        if not (is_first or size):
            raise ConflictError(f"The input of job {attempt.job_id} is a pipe, and another client has had it.")
        try:
            return await relay.open_attachment(attempt, size, is_first=is_first)
        except relay.RelayError:
            if is_first:
                await self.threads.run(partial(state.release_first_attachment, attempt))
            raise
