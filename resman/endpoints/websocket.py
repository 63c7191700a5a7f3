"""Passes the messages of one WebSocket between a visitor and a job."""

import asyncio
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidHeaderValue
from websockets.frames import DATA_OPCODES, EXTERNAL_CLOSE_CODES, CloseCode, Frame, Opcode
from websockets.http11 import Response
from websockets.protocol import State
from websockets.uri import parse_uri

from resman.endpoints import headers
from resman.endpoints.exchange import Exchange, NotServedError, no_answer

MAX_MESSAGE_BYTES = 16 * 1024**2
HANDSHAKE_SECONDS = 60
FAREWELL_SECONDS = 2
OF_THE_HANDSHAKE = b"sec-websocket-"


class WebSocketExchange(Exchange):
    _has_left = False

    @cached_property
    def _socket(self) -> ClientProtocol:
        offered = self._scope.get("subprotocols") or None
        return ClientProtocol(parse_uri("ws://job/"), subprotocols=offered, max_size=MAX_MESSAGE_BYTES)

    @cached_property
    def _writing(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def run(self) -> None:
        await self._receive()  # the visitor's own handshake
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                reply, self._early_frames = await self._shake_hands()
        except TimeoutError:
            raise NotServedError(HTTPStatus.GATEWAY_TIMEOUT, "The op did not answer in time.") from None
        given = [(name.encode(), _encoded(value)) for name, value in reply.headers.raw_items()]
        cookies = [field for field in headers.for_visitor(given) if field[0] == b"set-cookie"]
        await self._tell({"type": "websocket.accept", "subprotocol": self._socket.subprotocol, "headers": cookies})
        await super().run()

    async def _shake_hands(self) -> tuple[Response, list[object]]:
        request = self._socket.connect()
        request.path = self._target.decode("latin-1")
        del request.headers["Host"]
        try:
            for name, value in headers.for_job(self._scope):
                if not name.startswith(OF_THE_HANDSHAKE):
                    request.headers[name.decode()] = value.decode("latin-1")
        except InvalidHeaderValue:
            raise NotServedError(HTTPStatus.BAD_REQUEST, "The request is not valid HTTP.") from None
        self._socket.send_request(request)
        await self._flush()
        reply, *frames = await self._next_events() or [None]
        if not isinstance(reply, Response):
            raise no_answer()
        if self._socket.handshake_exc:
            status = reply.status_code if 400 <= reply.status_code < 600 else HTTPStatus.BAD_GATEWAY
            raise NotServedError(status, f"The op answered {reply.status_code} and opened no WebSocket.")
        return reply, frames

    async def _serve_job(self) -> None:
        while (message := await self._receive())["type"] == "websocket.receive":
            if self._socket.state is State.OPEN:
                if (text := message.get("text")) is None:
                    self._socket.send_binary(message["bytes"])
                else:
                    self._socket.send_text(text.encode())
                await self._flush()
        self._has_left = True
        if self._socket.state is State.OPEN:
            self._socket.send_close(_sendable(message.get("code"), CloseCode.GOING_AWAY))
            with suppress(TimeoutError):  # the job's answer ends the other task, and this one with it
                async with asyncio.timeout(FAREWELL_SECONDS):
                    await self._flush()
                    await asyncio.Event().wait()

    async def _serve_visitor(self) -> None:
        events, message, is_text = self._early_frames, bytearray(), False
        while True:
            await self._flush()  # a pong, or the answer to a close
            for frame in events:
                if isinstance(frame, Frame) and frame.opcode in DATA_OPCODES and not self._has_left:
                    if frame.opcode is not Opcode.CONT:
                        message, is_text = bytearray(), frame.opcode is Opcode.TEXT
                    message += frame.data
                    if frame.fin:
                        content = {"text": message.decode(errors="replace")} if is_text else {"bytes": bytes(message)}
                        await self._tell({"type": "websocket.send", **content})
            if self._socket.close_rcvd or not (events := await self._next_events()):
                break
        if not self._has_left:
            close = self._socket.close_rcvd
            code = _sendable(close.code, CloseCode.NORMAL_CLOSURE) if close else CloseCode.BAD_GATEWAY
            await self._tell({"type": "websocket.close", "code": code, "reason": close.reason if close else ""})

    async def _next_events(self) -> list[object]:
        """Empty at the end."""
        socket = self._socket
        while not (events := socket.events_received()) and not (socket.parser_exc or socket.handshake_exc):
            if not (data := await self._read()):
                socket.receive_eof()
                return [*socket.events_received()]
            socket.receive_data(data)
        return [*events]

    async def _flush(self) -> None:
        if data := b"".join(self._socket.data_to_send()):
            async with self._writing:
                await self._channel.send(data)


def _sendable(code: int | None, otherwise: int) -> int:
    return code if code is not None and (code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000) else otherwise


def _encoded(value: str) -> bytes:
    return value.encode(errors="surrogateescape")
