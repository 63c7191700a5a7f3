"""`resman ssh-proxy`, which carries one connection of `ssh` through web."""

import asyncio

import click

from resman.cli.connection import connect
from resman.cli.console import Console
from resman.cli.errors import in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.parameters import id_or_name
from resman.cli.ssh_config import SUFFIX
from resman.cli.streams import Streams
from resman.client import Client, Job, NotFoundError
from resman.client.channels import open_once_started


@click.command("ssh-proxy")
@click.argument("host")
def ssh_proxy(host: str) -> None:
    """Carry a connection of ssh, as `resman ssh-config` sets up.

    HOST is JOB.resman, JOB+REPLICA.resman or JOB+OP.resman.
    """

    async def carry(job: Job, choice: dict[str, object]) -> None:
        channel = await open_once_started(client, "/ssh", job.id, choice, Console().say)
        await Streams(has_terminal=False, names_streams=False).converse(channel)

    with in_one_line(RESMAN_FAILED), connect() as client:
        asyncio.run(carry(*_find(client, host.removesuffix(SUFFIX))))


def _find(client: Client, name: str) -> tuple[Job, dict[str, object]]:
    """A job's own name may have a plus."""
    try:
        return client.job(id_or_name(name), unique=True, live=True), {}
    except NotFoundError:
        reference, plus, part = name.rpartition("+")
        if not plus:
            raise
    job = client.job(id_or_name(reference), unique=True, live=True)
    return job, {"replica": int(part)} if part.isdecimal() and not job.is_flow else {"op": part}
