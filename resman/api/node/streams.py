"""Sends feeds as server-sent events, and over the socket."""

import json
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

from django.http import HttpRequest
from rest_framework.exceptions import APIException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.websockets import WebSocket

from jobs.access import Ability, Caller
from jobs.models import Job
from resman.api.node import errors
from resman.api.node.authentication import authorize
from resman.api.node.following import Feed, Follower
from resman.api.node.sockets import Handshake
from resman.api.streaming.bridge import Stream, django_request, send_until
from resman.api.streaming.threads import DatabaseThreads

KEEP_ALIVE_SECONDS = 15
HEADERS = {
    "Content-Type": "text/event-stream",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",  # or nginx would hold frames back
}


class EventStreams:
    def __init__(
        self,
        threads: DatabaseThreads,
        follower: Follower,
        open_feed: Callable[[Caller, Job, HttpRequest], Feed],
        ability: Ability | None,
    ) -> None:
        self._threads = threads
        self._follower = follower
        self._open_feed = open_feed
        self._ability = ability

    async def serve(self, request: Request) -> Response:
        try:
            asked, reference = django_request(request.scope), request.path_params["reference"]
            feed = await self._threads.run(lambda: self._open_feed(*authorize(asked, reference, self._ability), asked))
        except Exception as error:
            return errors.async_reply_to(error)
        if request.method == "HEAD":
            return StreamingResponse([], headers=HEADERS)
        return Stream(self._events(feed, asked), HEADERS)

    async def _events(self, feed: Feed, request: HttpRequest) -> AsyncGenerator[bytes, None]:
        sent_at = time.monotonic()
        with suppress(APIException):  # the client comes back, and is refused then
            async with aclosing(self._follower.follow(feed, request)) as reads:
                async for frames in reads:
                    if frames or round(time.monotonic() - sent_at) >= KEEP_ALIVE_SECONDS:
                        yield "".join(f"data: {json.dumps(each)}\n\n" for each in frames).encode() or b": alive\n\n"
                        sent_at = time.monotonic()


class SocketStreams:
    def __init__(
        self,
        threads: DatabaseThreads,
        follower: Follower,
        reply_path: str,
        open_feed: Callable[[Caller, Job, Mapping[str, Any]], Feed],
    ) -> None:
        self._threads = threads
        self._follower = follower
        self._reply_path = reply_path
        self._open_feed = open_feed

    async def serve(self, socket: WebSocket, handshake: Handshake) -> None:
        feed = await self._threads.run(lambda: self._open(handshake))
        await send_until(self._send(socket, feed, handshake.request), _until_client_leaves(socket))

    def _open(self, handshake: Handshake) -> Feed:
        return self._open_feed(*authorize(handshake.request, handshake.reference, Ability.READ_JOBS), handshake.body)

    async def _send(self, socket: WebSocket, feed: Feed, request: HttpRequest) -> None:
        async with aclosing(self._follower.follow(feed, request)) as reads:
            async for frames in reads:
                for frame in frames:
                    await socket.send_json({"path": self._reply_path, "data": json.dumps(frame)})


async def _until_client_leaves(socket: WebSocket) -> None:
    while (await socket.receive())["type"] != "websocket.disconnect":
        pass
