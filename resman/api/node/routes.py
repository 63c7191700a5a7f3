"""The routes that wait, and so are async handlers."""

from starlette.routing import BaseRoute, WebSocketRoute

from resman.api.node import BASE
from resman.api.node.sockets import Handler, Sockets
from resman.api.streaming.threads import DatabaseThreads
from resman.api.streaming.wakeups import Wakeups


def node_routes(threads: DatabaseThreads, wakeups: Wakeups) -> list[BaseRoute]:
    handlers: dict[str, Handler] = {}
    sockets = Sockets(handlers)
    return [
        WebSocketRoute(f"/{BASE}", sockets.serve),
        WebSocketRoute(f"/{BASE}".rstrip("/"), sockets.serve),
    ]
