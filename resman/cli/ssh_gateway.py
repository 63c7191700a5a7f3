import logging
import signal
import warnings

import click

from resman.cli import startup

logger = logging.getLogger(__name__)


@click.command("ssh-gateway", cls=startup.ServerCommand)
@startup.hosts_option
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(1, 65535),
    default=2222,
    show_default=True,
    help="The port to listen on.",
)
@click.option(
    "--host-key",
    type=click.Path(exists=True, dir_okay=False),
    help="The host's private key, without a passphrase. By default, a key is derived from RESMAN_SECRET_KEY.",
)
def ssh_gateway(hosts: tuple[str, ...], port: int, host_key: str | None) -> None:
    """Run the SSH server through which users log in to their jobs."""
    import asyncio

    with warnings.catch_warnings(action="ignore"):  # it names algorithms that cryptography has deprecated
        import asyncssh

    startup.allow_many_open_files()
    startup.set_up_django()
    from resman.local.ports import listen
    from resman.postgresql import timeouts
    from resman.ssh import gateway, visitor

    timeouts.limit_every_statement()
    try:
        key = asyncssh.read_private_key(host_key) if host_key else visitor.derived_host_key()
    except asyncssh.KeyImportError as error:
        raise click.BadParameter(f"{error}.", param_hint="--host-key") from None
    listeners = listen(hosts, port)

    async def serve() -> None:
        stopping = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        server = gateway.Gateway()
        acceptors = [await server.listen(listener, key) for listener in listeners]
        logger.info("The SSH gateway listens on port %s. Its host key is %s", port, key.get_fingerprint())
        await stopping.wait()
        for acceptor in acceptors:
            acceptor.close()

    asyncio.run(serve())
