"""The routes that wait, and so are async handlers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from starlette.routing import BaseRoute, Route, WebSocketRoute

from jobs.access import Ability, Caller, check_read_log
from jobs.models import Job
from resman.api.log_filters import LineFilter
from resman.api.node import BASE
from resman.api.node.feeds import EventFeed, InfoFeed, StatsFeed
from resman.api.node.following import Follower
from resman.api.node.log_feed import LogFeed, LogFilter, PlainLogFeed
from resman.api.node.sockets import Handler, Sockets
from resman.api.node.stopping import Stops
from resman.api.node.streams import EventStreams, SocketStreams
from resman.api.node.terminal import by_token_or_grant
from resman.api.parsing import parse
from resman.api.streaming.threads import DatabaseThreads
from resman.api.streaming.wakeups import Wakeups
from resman.api.terminal.attachment import Attachment
from resman.api.terminal.ports import Port
from resman.api.terminal.session import Terminal


def node_routes(
    threads: DatabaseThreads, log_threads: DatabaseThreads, wakeups: Wakeups, ssh: Handler
) -> list[BaseRoute]:
    follower = Follower(threads, wakeups)
    events, frames = partial(EventStreams, threads, follower), partial(SocketStreams, threads, follower)
    log_frames = partial(SocketStreams, threads, Follower(log_threads, wakeups))
    handlers: dict[str, Handler] = {
        "/log": log_frames("log", _plain_log).serve,
        "/flog": log_frames("flog", _flow_log).serve,
        "/status": frames("state", lambda _caller, job, _body: EventFeed(job)).serve,
        "/terminal": Terminal(threads, "api", by_token_or_grant),
        "/attach": Attachment(threads),
        "/port": Port(threads),
        "/ssh": ssh,
    }
    sockets, stops, job = Sockets(handlers, threads), Stops(threads, follower), f"/{BASE}job/{{reference}}"
    return [
        Route(f"{job}/info", events(InfoFeed, Ability.READ_JOBS).serve),
        Route(f"{job}/stats/stream", events(StatsFeed, ability=None).serve),
        Route(f"{job}/group/{{group:path}}/operation/{{op:path}}/stop", stops.serve, methods=["POST"]),
        Route(f"{job}/group/{{group:path}}/stop", stops.serve, methods=["POST"]),
        WebSocketRoute(f"/{BASE}", sockets.serve),
        WebSocketRoute(f"/{BASE}".rstrip("/"), sockets.serve),
    ]


def _plain_log(caller: Caller, job: Job, body: Mapping[str, Any]) -> LogFeed:
    check_read_log(caller, job)
    return PlainLogFeed(job, parse(LineFilter, body, "body"))


def _flow_log(caller: Caller, job: Job, body: Mapping[str, Any]) -> LogFeed:
    check_read_log(caller, job)
    return LogFeed(job, parse(LogFilter, body, "body"))
