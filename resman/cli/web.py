import logging
import socket
import sys
from contextlib import suppress
from pathlib import Path

import click

from resman.cli import startup

logger = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 3  # a stream, such as a followed log, would otherwise hold the process for ever
# A quick request asks for Python's lock dozens of times, and each time waits so long for a thread that computes.
SWITCH_SECONDS = 0.0005


@click.command(cls=startup.ServerCommand)
@startup.hosts_option
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(1, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on.",
)
@startup.certificate_options
# `resman up` passes the sockets that it holds, in the place of --host and --port.
@click.option("--plain-socket", "plain_sockets", type=int, multiple=True, hidden=True)
@click.option("--secure-socket", "secure_sockets", type=int, multiple=True, hidden=True)
def web(
    hosts: tuple[str, ...],
    port: int,
    certificate: Path | None,
    key: Path | None,
    plain_sockets: tuple[int, ...],
    secure_sockets: tuple[int, ...],
) -> None:
    """Serve the API and the admin.

    It speaks HTTPS if it has a certificate. Otherwise it speaks plain HTTP, and belongs behind a proxy that has one.
    """
    import uvicorn
    from django.conf import settings

    shown = startup.read_certificate(certificate, key)
    startup.allow_many_open_files()
    startup.share_heaps()
    sys.setswitchinterval(SWITCH_SECONDS)
    startup.set_up_django()
    from resman.api.sharing.protocol import BoundedProtocol, BoundedSocketProtocol
    from resman.api.sharing.server import Server
    from resman.asgi import application
    from resman.local.ports import listen

    config = uvicorn.Config(
        application,
        workers=1,
        http=BoundedProtocol,
        ws=BoundedSocketProtocol,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        forwarded_allow_ips=settings.RESMAN_TRUSTED_PROXIES,
        ws_ping_timeout=None,  # while a socket is held back by flow control, its pongs wait too
        log_config=None,  # its lines go through the logging that the settings define
        access_log=False,
        server_header=False,
    )
    if plain_sockets:
        plain, secure = ([socket.socket(fileno=each) for each in given] for given in (plain_sockets, secure_sockets))
        logger.info("Serving for resman up")
    else:
        plain, secure = ([], listen(hosts, port)) if shown else (listen(hosts, port), [])
        logger.info("Serving on port %s of %s", port, ", ".join(hosts))
    with suppress(KeyboardInterrupt):
        Server(config, secure, shown.context if shown else None).run(plain)
