"""`resman exec`, which joins this process's streams to the Node API's `/terminal`."""

import asyncio
import os
import signal
import sys

import click

from resman.cli.connection import connect
from resman.cli.console import Console
from resman.cli.errors import SIGNALLED, CommandError, in_one_line
from resman.cli.exit_codes import RESMAN_FAILED
from resman.cli.inside_options import container_options
from resman.cli.parameters import job_argument
from resman.cli.streams import STDIN, STDOUT, Streams, terminal_size
from resman.client.channels import open_once_started


@click.command("exec")
@job_argument
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@container_options
@click.option(
    "--tty/--no-tty",
    "wants_tty",
    default=None,
    help="Whether to give the command a terminal. By default it gets one if your input and output are terminals.",
)
def execute(
    job: int | str, command: tuple[str, ...], op: str | None, replica: int | None, wants_tty: bool | None
) -> None:
    """Run a command, or a shell, inside a job.

    It waits for a job that is yet to start, unless that is on hold. The exit code is the command's own, or 125 if
    resman failed.
    """
    has_tty = os.isatty(STDIN) and os.isatty(STDOUT) if wants_tty is None else wants_tty
    body = {"op": op, "replica": replica, "command": command, "tty": has_tty, "acknowledge": True}

    async def converse(job_id: int) -> int | None:
        channel = await open_once_started(client, "/terminal", job_id, {**body, **terminal_size()}, Console().say)
        return await Streams(has_terminal=has_tty).converse(channel)

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(SIGNALLED + number))  # so that the mode is restored
    with in_one_line(RESMAN_FAILED), connect() as client:
        if (code := asyncio.run(converse(client.job(job, unique=True, live=True).id))) is None:
            raise CommandError("The command's exit was not seen.", RESMAN_FAILED)
    raise click.exceptions.Exit(code)
