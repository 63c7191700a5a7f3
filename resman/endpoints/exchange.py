"""What the two kinds of proxied exchange share."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from http import HTTPStatus

from starlette.types import Message, Receive, Scope, Send

from jobs.relay import RelayError, RemoteChannel


class NotServedError(Exception):
    """Raised only while the visitor has had no reply."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class VisitorLeftError(Exception):
    pass


def no_answer() -> NotServedError:
    return NotServedError(HTTPStatus.BAD_GATEWAY, "The op gave no valid answer.")


class Exchange(ABC):
    """One visitor's request or socket, over a connection of its own to the job."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, channel: RemoteChannel) -> None:
        self._scope, self._receive, self._send, self._channel = scope, receive, send, channel

    async def run(self) -> None:
        """Until either side is done."""
        tasks = [asyncio.create_task(self._serve_visitor()), asyncio.create_task(self._serve_job())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in done:
            task.result()

    @abstractmethod
    async def _serve_job(self) -> None:
        """Pass on what the visitor sends, and return when they have left."""

    @abstractmethod
    async def _serve_visitor(self) -> None:
        """Pass on what the job sends, to its end."""

    @property
    def _target(self) -> bytes:
        query = self._scope["query_string"]
        return self._scope["raw_path"] + (b"?" + query if query else b"")

    async def _read(self) -> bytes | None:
        """Empty at the end, and None if the channel broke."""
        with suppress(RelayError):
            return output.data if (output := await self._channel.receive()) else b""
        return None

    async def _tell(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:
            raise VisitorLeftError from None
