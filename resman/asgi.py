"""The web process. Streams and probes are async handlers; all else goes to Django, as WSGI in a few threads."""

import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from resman.postgresql import timeouts

LONE_THREADS = 4  # the probe's, and those with which rollout stores check tokens, and commit small and large writes
STORAGE_THREADS = 6  # for files: they mostly wait for storage, and borrow a connection only for moments
LOG_THREADS = 4  # likewise. They are apart, since most of a live log needs no storage


def build() -> ASGIApp:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "resman.settings")
    django = get_wsgi_application()
    timeouts.limit_every_statement()
    timeouts.breaker.enabled = True

    # These import models, so Django must be set up first.
    from resman.admin.console.terminal import terminal_route
    from resman.api import health
    from resman.api.node.routes import node_routes
    from resman.api.resources.routes import reading_routes, upload_routes
    from resman.api.resources.urls import LARGER_BODIES
    from resman.api.rollouts.routes import store_operations
    from resman.api.rollouts.routing import StoreRoutes
    from resman.api.sharing.bodies import Bodies
    from resman.api.sharing.identities import Identities
    from resman.api.sharing.middleware import Strangers, Users, WholeRequests
    from resman.api.sharing.wsgi import DjangoThreads
    from resman.api.streaming.bridge import HandlersFirst, starlette_response
    from resman.api.streaming.threads import DatabaseThreads
    from resman.api.streaming.wakeups import Wakeups
    from resman.endpoints.proxy import EndpointProxy
    from resman.middleware.request_ids import RequestIds
    from resman.ssh.web import SshSocket

    # Every thread has a connection to itself, so none waits for the pool.
    connections = settings.DATABASES["default"]["OPTIONS"]["pool"]["max_size"] - LONE_THREADS
    stream_threads = max(1, connections // 3)
    django_threads = max(1, connections - stream_threads)
    probe_thread = DatabaseThreads(1)
    threads = DatabaseThreads(stream_threads)
    storage_threads = DatabaseThreads(STORAGE_THREADS)
    log_threads = DatabaseThreads(LOG_THREADS)
    wakeups = Wakeups(threads, settings.RESMAN_REDIS_URL)
    bodies, identities = Bodies(), Identities(threads)

    async def healthz(request: Request) -> Response:
        return starlette_response(health.liveness())

    async def readyz(request: Request) -> Response:
        return starlette_response(await probe_thread.run_shared(health.readiness))

    routes = [
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        *reading_routes(threads, storage_threads, log_threads, wakeups),
        terminal_route(threads),
        *node_routes(threads, log_threads, wakeups, SshSocket(threads)),
    ]
    whole = WholeRequests(bodies, HandlersFirst(routes, DjangoThreads(django, django_threads)), LARGER_BODIES)
    files = Users(identities, HandlersFirst(upload_routes(storage_threads), whole))
    return RequestIds(Strangers(EndpointProxy(threads, StoreRoutes(store_operations(threads), bodies, files))))


application = build()
