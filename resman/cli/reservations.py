"""The commands that keep hosts for one's own jobs."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import click

from resman.cli.connection import connect
from resman.cli.output import json_option, print_json, print_table
from resman.cli.parameters import SECONDS, complete_queue, id_or_name, requirements
from resman.client import Client, Reservation
from resman.printable import printable

id_argument = click.argument("reservation_id", metavar="ID", type=click.IntRange(min=1))


@click.command()
@click.option(
    "-q",
    "--queue",
    envvar="RESMAN_QUEUE",
    type=id_or_name,
    shell_complete=complete_queue,
    show_envvar=True,
    help="The queue whose hosts to reserve. By default it is the one named `default`, or your only one.",
)
@click.option(
    "-n", "--count", type=click.IntRange(min=1), default=1, metavar="N", show_default=True, help="How many hosts."
)
@click.option(
    "--require",
    "required",
    multiple=True,
    metavar="METRIC=VALUE",
    callback=requirements,
    help="What each host must have, such as vram_gb=80. May be repeated.",
)
@click.option(
    "--for",
    "seconds",
    type=SECONDS,
    help="For how long, such as 90m or 4h. The default is 15m, or the queue's maximum if that is less.",
)
@click.option("--dry-run", is_flag=True, help="List the hosts that could be reserved, and reserve none.")
@json_option
def reserve(
    queue: int | str | None, count: int, required: dict[str, Any], seconds: float | None, dry_run: bool, as_json: bool
) -> None:
    """Reserve idle hosts for your own jobs, and print the reservation's id.

    If fewer hosts are free than you ask for, it reserves those and says so. If none is free, it exits with 1.
    """
    client = connect()
    chosen = client.default_queue() if queue is None else client.queue(queue)
    if dry_run:
        nodes = client.available_hosts(chosen.id, requirements=required)
        if as_json:
            print_json(nodes)
        else:
            print_table(("HOST",), [(node.node_address,) for node in nodes])
        return
    made = client.reserve(
        chosen.id, count=count, requirements=required, seconds=math.ceil(seconds) if seconds else None
    )
    if made is None:
        meeting = " that meets the requirements" if required else ""
        raise click.ClickException(f"Queue {chosen.name} has no free host{meeting}.")
    if as_json:
        print_json(made)
        return
    until = f"{made.expires_at.astimezone():%Y-%m-%d %H:%M:%S}"
    click.echo(printable(f"Reserved {made.reserved} of {count} until {until}: {', '.join(made.hosts)}"), err=True)
    click.echo(made.id)


@click.group()
def reservation() -> None:
    """List, extend and release reservations."""


@reservation.command("list")
@click.option("--all", "with_ended", is_flag=True, help="Also list reservations that have ended.")
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True, metavar="N", help="List at most N.")
@json_option
def list_reservations(with_ended: bool, limit: int, as_json: bool) -> None:
    """List active reservations, newest first."""
    client = connect()
    found = list(islice(client.reservations(None if with_ended else "active eq true", newest_first=True), limit))
    if as_json:
        print_json(found)
    else:
        _print(client, found)


@reservation.command()
@id_argument
@click.option("--for", "seconds", type=SECONDS, required=True, help="For how long from now, such as 2h.")
def extend(reservation_id: int, seconds: float) -> None:
    """Make a reservation last longer."""
    client = connect()
    _print(client, [client.extend_reservation(reservation_id, math.ceil(seconds))])


@reservation.command()
@id_argument
def release(reservation_id: int) -> None:
    """End a reservation. Jobs that have started keep running."""
    click.echo(connect().release_reservation(reservation_id).id)


def _print(client: Client, found: Iterable[Reservation]) -> None:
    names = {str(queue.id): queue.name for queue in client.queues()}
    rows = [
        (
            it.id,
            names.get(it.market, it.market),
            it.owner,
            "active" if it.active else "ended",
            it.expires_at,
            ",".join(it.hosts),
        )
        for it in found
    ]
    print_table(("ID", "QUEUE", "OWNER", "STATE", "UNTIL", "HOSTS"), rows)
