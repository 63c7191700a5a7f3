import contextlib
import shlex
from ipaddress import IPv4Address
from pathlib import Path
from typing import TYPE_CHECKING

import click

from resman.cli import startup

if TYPE_CHECKING:
    from resman.local.installation import Installation


def _one_address(text: str) -> str:
    if IPv4Address(text).is_unspecified:
        raise ValueError("containers are told this address, so it must be one that they can reach")
    return text


def _host(text: str) -> str:
    """In the form that a certificate has it."""
    name = text.strip().strip("[]").lower()
    if not name or "/" in name or name.count(":") == 1:
        raise ValueError("give a name or an address alone, such as 10.0.0.5 or 0.0.0.0, and the port as --port")
    return name.encode("idna").decode()


@click.command(cls=startup.ServerCommand)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=".resman",
    show_default=True,
    help="Where the data, the logs and the `env` file are kept.",
)
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on, or 0 for any free port.",
)
@click.option(
    "--host",
    "hosts",
    type=_host,
    multiple=True,
    metavar="ADDRESS",
    help="Serve colleagues over HTTPS on this name or address, or on all for 0.0.0.0. Without --certificate, resman "
    "signs one itself. May be repeated.",
)
@startup.certificate_options
@click.option("--plain-http", is_flag=True, help="Serve --host without TLS, so passwords cross the network in clear.")
@click.option("--no-worker", is_flag=True, help="Leave the jobs to workers that you start yourself.")
@click.option(
    "--container-host",
    type=_one_address,
    metavar="ADDRESS",
    help="Also listen on this IPv4 address, where containers reach this machine, such as Docker's 172.17.0.1.",
)
def up(
    data_dir: Path,
    port: int,
    hosts: tuple[str, ...],
    certificate: Path | None,
    key: Path | None,
    plain_http: bool,
    no_worker: bool,
    container_host: str | None,
) -> None:
    """Run all of resman on this machine.

    Starts PostgreSQL and Redis, unless RESMAN_DATABASE_URL and RESMAN_REDIS_URL name others, then the web process and
    a worker. Once they are ready, your other commands on this machine find them, and the file `env` in the data folder
    holds the address and an administrator's token.
    """
    if (certificate or plain_http) and not hosts:
        raise click.UsageError(f"{'--certificate' if certificate else '--plain-http'} needs --host.")
    if certificate and plain_http:
        raise click.UsageError("Give either --certificate or --plain-http.")
    with contextlib.suppress(KeyboardInterrupt):
        startup.prepare_to_supervise()
        from resman.local.installation import Installation
        from resman.local.listeners import Addresses

        addresses = Addresses(port, hosts, container_host, startup.read_certificate(certificate, key), plain_http)
        with Installation(data_dir, addresses, with_worker=not no_worker) as installation:
            _report(installation, is_self_signed=certificate is None)
            installation.supervise()


def _report(installation: "Installation", is_self_signed: bool) -> None:
    from resman.local.installation import ADMIN_USER

    listeners, env_path = installation.listeners, installation.folder.env_path
    url = listeners.public_url or installation.url
    click.echo(f"resman is ready at {url}")
    click.echo(f"Admin: {url}/admin/ (user {ADMIN_USER})")
    click.echo(f"The password, a token and the settings are in {env_path}")
    if listeners.public_url:
        if listeners.certificate and is_self_signed:
            path = listeners.certificate.path
            click.echo(f"Give colleagues {path}, and they run: resman login {url} --ca-certificate {path.name}")
            click.echo(f"A browser warns of it once. Its SHA-256 fingerprint is {listeners.certificate.fingerprint}")
        else:
            click.echo(f"Colleagues run: resman login {url}")
        if not listeners.reaches_network:
            click.echo("Warning: --host leads to loopback here, which no other machine reaches.", err=True)
        elif not listeners.certificate:
            click.echo("Warning: with --plain-http, passwords and tokens cross the network in clear.", err=True)
        click.echo(f"This machine can also use {installation.url}")
    if not installation.is_found_by_commands():
        click.echo(f"To point your commands at this resman, run: set -a; . {shlex.quote(str(env_path))}; set +a")
    if not installation.has_queues:
        click.echo("Next, run `resman init` in another terminal. It makes a queue on your Docker engine or cluster.")
