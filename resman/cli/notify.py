"""The commands that say where one wants to be told."""

import click

from resman.cli.connection import connect
from resman.cli.hidden_input import read_hidden
from resman.cli.listing import Listing
from resman.cli.output import json_option, note, print_json, print_table
from resman.client import Client, NotificationChannel
from resman.client.filters import equals
from resman.printable import printable

ID = click.IntRange(min=1)


@click.group(cls=Listing)
def notify() -> None:
    """Manage the channels in which `run --notify` tells you of your jobs."""


@notify.command()
@click.argument("target", default="-")
@json_option
def add(target: str, as_json: bool) -> None:
    """Add a channel, and print its id.

    TARGET is the URL of a Slack-style incoming webhook, or a mail address. Without it, it is asked for or read from
    standard input, which keeps a URL out of your shell's history.
    """
    channel = connect().add_channel(read_hidden("Address") if target == "-" else target)
    if as_json:
        print_json(channel)
        return
    note(f"Added a channel to {channel.target}. Try it with: resman notify test {channel.id}")
    click.echo(channel.id)


@notify.command("list")
@click.option("--all", "of_all", is_flag=True, help="List every user's, if you are an administrator.")
@json_option
def list_channels(of_all: bool, as_json: bool) -> None:
    """List your channels. Of a URL, only the host is shown."""
    client = connect()
    found = list(client.channels()) if of_all else _own(client)
    if as_json:
        print_json(found)
    else:
        rows = [(it.id, it.owner, it.kind, it.target, it.problem) for it in found]
        print_table(("ID", "OWNER", "KIND", "TARGET", "PROBLEM"), rows)


@notify.command()
@click.argument("ids", metavar="[ID]...", nargs=-1, type=ID)
def test(ids: tuple[int, ...]) -> None:
    """Send a test message to these channels, or to all of yours.

    It waits for each outcome, and exits with 1 unless all were delivered.
    """
    client = connect()
    if not (chosen := ids or [channel.id for channel in _own(client)]):
        raise click.ClickException("You have no channel. Add one with: resman notify add")
    all_arrived = True
    for channel_id in chosen:
        delivery = client.test_channel(channel_id)
        if delivery.status == "pending":  # the other channels would wait as long
            raise click.ClickException(f"The message to channel {channel_id} is not sent yet. Is a worker running?")
        all_arrived &= delivery.status == "delivered"
        outcome = f"failed: {delivery.error}" if delivery.status == "failed" else delivery.status
        click.echo(printable(f"Channel {channel_id}: {outcome}"))
    if not all_arrived:
        raise SystemExit(1)


@notify.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True, type=ID)
def remove(ids: tuple[int, ...]) -> None:
    """Remove channels. Messages that wait for them are not sent."""
    client = connect()
    for channel_id in ids:
        client.remove_channel(channel_id)
        click.echo(channel_id)


def _own(client: Client) -> list[NotificationChannel]:
    return list(client.channels(equals("owner", client.request("GET", "/me")["username"])))
