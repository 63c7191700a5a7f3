from typing import cast

import click

from resman.cli import startup

SHUTDOWN_SECONDS = 3  # a stream, such as a followed log, would otherwise hold the process for ever


@click.command()
@startup.hosts_option
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
def web(hosts: tuple[str, ...], port: int) -> None:
    """Serve the API and the admin."""
    import uvicorn

    from resman import environment

    startup.allow_many_open_files()
    startup.share_heaps()
    startup.set_up_django()
    uvicorn.run(
        "resman.asgi:application",
        host=hosts[0] if len(hosts) == 1 else cast(str, hosts),  # uvicorn hands it to asyncio, which takes several
        port=port,
        workers=1,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        forwarded_allow_ips=environment.words("RESMAN_TRUSTED_PROXIES", "127.0.0.1 ::1"),
        ws_ping_timeout=None,  # while a socket is held back by flow control, its pongs wait too
        log_config=None,  # its lines go through the logging that the settings define
        access_log=False,
        server_header=False,
    )
