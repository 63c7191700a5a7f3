"""Passes one HTTP request to a job and its reply back, both as they come."""

import asyncio
from functools import cached_property
from http import HTTPStatus

import h11

from resman.api.streaming.bridge import BODY_SILENCE_SECONDS
from resman.endpoints import headers
from resman.endpoints.exchange import Exchange, NotServedError, no_answer

STATUSES = range(200, 600)


class HttpExchange(Exchange):
    _has_replied = False

    @cached_property
    def _http(self) -> h11.Connection:
        return h11.Connection(h11.CLIENT)

    async def _serve_job(self) -> None:
        fields = [*headers.for_job(self._scope), (b"connection", b"close")]
        if any(name == b"transfer-encoding" for name, _ in self._scope["headers"]):
            fields.append((b"transfer-encoding", b"chunked"))
        try:
            await self._write(h11.Request(method=self._scope["method"], target=self._target, headers=fields))
            if await self._pass_body():
                await self._receive()  # all that can still come is that the visitor has left
        except h11.LocalProtocolError:
            self._fail(NotServedError(HTTPStatus.BAD_REQUEST, "The request is not valid HTTP."))
        except TimeoutError:
            self._fail(NotServedError(HTTPStatus.REQUEST_TIMEOUT, "The request's body stopped coming."))

    async def _pass_body(self) -> bool:
        """Return whether it came whole."""
        while True:
            async with asyncio.timeout(BODY_SILENCE_SECONDS):
                message = await self._receive()
            if message["type"] == "http.disconnect":
                return False
            await self._write(h11.Data(data=message.get("body", b"")))
            if not message.get("more_body"):
                await self._write(h11.EndOfMessage())
                return True

    async def _serve_visitor(self) -> None:
        while not isinstance(event := await self._next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                await self._tell({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
            elif isinstance(event, h11.Response) and event.status_code in STATUSES:
                self._has_replied = True
                fields = headers.for_visitor(event.headers)
                if event.status_code in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED):  # they have no body
                    fields = [field for field in fields if field[0] != b"content-length"]
                await self._tell({"type": "http.response.start", "status": event.status_code, "headers": fields})
            elif not isinstance(event, h11.InformationalResponse):
                return self._fail(no_answer())
        return await self._tell({"type": "http.response.body"})

    async def _next_event(self) -> object:
        """None if the reply is broken."""
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if (data := await self._read()) is None:
                    return None
                self._http.receive_data(data)
        except h11.RemoteProtocolError:
            return None
        return event

    async def _write(self, event: h11.Request | h11.Data | h11.EndOfMessage) -> None:
        if not isinstance(event, h11.Data) or event.data:  # an empty chunk would end the body
            await self._channel.send(self._http.send(event) or b"")

    def _fail(self, error: NotServedError) -> None:
        """A reply that has begun is left unfinished, so that the server drops the connection and the visitor knows."""
        if not self._has_replied:
            raise error
