"""Servers that stand in for the one inside an op."""

import socket
import time
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from tests.support.waiting import wait_for


async def _mirror(request):
    """Tells what it was sent, with the status and the headers (as name:value) of the query."""
    seen = {
        "method": request.method,
        "target": f"{request.scope['raw_path'].decode()}?{request.url.query}",
        "headers": dict(request.headers),
        "body": (await request.body()).decode(),
    }
    reply = JSONResponse(seen, int(request.query_params.get("status", 200)))
    for header in request.query_params.getlist("header"):
        reply.headers.append(*header.split(":", 1))
    return reply


async def _echo_body(request):
    return Response(await request.body())


async def _echo_messages(websocket):
    await websocket.accept(subprotocol=next(iter(websocket.scope["subprotocols"][-1:]), None))
    await websocket.send_json({"query": websocket.url.query, "cookie": websocket.headers.get("cookie")})
    while (message := await websocket.receive())["type"] == "websocket.receive":
        if message.get("text") == "bye":
            await websocket.close(4321, "as asked")
            return
        await websocket.send({**message, "type": "websocket.send"})
    websocket.app.state.close_codes.append(message["code"])


def mirror_app():
    app = Starlette(
        routes=[
            WebSocketRoute("/", _echo_messages),
            Route("/echo", _echo_body, methods=["POST"]),
            Route("/{path:path}", _mirror, methods=["GET", "POST", "PUT", "DELETE"]),
        ]
    )
    app.state.close_codes = []
    return app


@contextmanager
def serving(app, host="127.0.0.1"):
    """Yield the port of an ASGI application."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server((host, 0)) as listener:
        thread = Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_for(lambda: server.started, "the server to start")
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def answering(reply, *, hang_up=True):
    """Yield a server that sends these bytes to any request. It has `port`, and `left_at` once a client has left."""

    class Handler(BaseRequestHandler):
        def handle(self):
            self.request.recv(65536)
            self.request.sendall(reply)
            if hang_up:
                self.request.shutdown(socket.SHUT_WR)
            while self.request.recv(65536):
                pass
            server.left_at = time.monotonic()

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.port, server.left_at = True, server.server_address[1], None
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
