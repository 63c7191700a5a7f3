"""The commands that manage secrets."""

from typing import BinaryIO

import click

from resman.cli.connection import connect
from resman.cli.hidden_input import read_hidden
from resman.cli.listing import Listing
from resman.cli.output import json_option, print_json, print_table, yes_or_no
from resman.cli.parameters import complete_secret, complete_user, one_queue_option

name_argument = click.argument("name", shell_complete=complete_secret)


@click.group(cls=Listing)
def secrets() -> None:
    """List, set and delete secrets."""


@secrets.command("list")
@one_queue_option("List only this queue's secrets.")
@json_option
def list_secrets(queue: int | str | None, as_json: bool) -> None:
    """List secrets. Their values are never shown."""
    client = connect()
    found = list(client.secrets(None if queue is None else f"queue_id eq {client.queue(queue).id}"))
    if as_json:
        print_json(found)
        return
    queues = client.queue_names()
    rows = [
        (it.name, it.owner, it.queue_id and queues.get(it.queue_id), yes_or_no(it.shared), it.server, it.updated_at)
        for it in found
    ]
    print_table(("NAME", "OWNER", "QUEUE", "SHARED", "REGISTRY", "UPDATED"), rows)


# click's own refusal of a second argument would print the value.
@secrets.command("set", context_settings={"allow_extra_args": True})
@name_argument
@one_queue_option("Make it a secret of this queue, and not your own.")
@click.option("--shared/--no-shared", default=None, help="Whether the queue's submitters may name it, and so read it.")
@click.option("--from-file", "file", type=click.File("rb"), metavar="FILE", help="Read the value from this file.")
@click.option("--exact", is_flag=True, help="Keep the end of a single line, and a byte order mark.")
@click.option("--registry", metavar="SERVER", help="Store a login to this registry. The value is its password.")
@click.option("--username", help="The user name for --registry.")
@json_option
def set_secret(
    name: str,
    queue: int | str | None,
    shared: bool | None,
    file: BinaryIO | None,
    exact: bool,
    registry: str | None,
    username: str | None,
    as_json: bool,
) -> None:
    """Create a secret or replace its value, and print its name.

    The command asks for the value, or reads it from standard input or a file. A value of one line loses its line
    ending, and a value of several lines is kept whole.
    """
    if "=" in name or click.get_current_context().args:
        raise click.UsageError("A value on the command line is seen by others. Type it, pipe it, or use --from-file.")
    if (registry is None) != (username is None):
        raise click.UsageError("Give --registry and --username together.")
    if shared and queue is None:
        raise click.UsageError("Only a queue's secret can be shared. Give --queue.")
    client = connect()
    queue = None if queue is None else client.queue(queue).id  # a wrong name is refused before the value is typed
    value = read_hidden("Value" if registry is None else "Password", file, exact=exact)
    if registry is None or username is None:
        stored = client.set_secret(name, value, queue=queue, shared=shared)
    else:
        stored = client.set_secret(
            name, registry={"server": registry, "username": username, "password": value}, queue=queue, shared=shared
        )
    if as_json:
        print_json(stored)
    else:
        click.echo(stored.name)


@secrets.command()
@name_argument
@one_queue_option("The queue whose secret it is.", required=True)
def unshare(name: str, queue: int | str) -> None:
    """Stop a queue's submitters from naming a secret, and keep its value."""
    client = connect()
    found = client.secret(name, queue=queue)
    click.echo(client.set_secret(name, queue=found.queue_id, shared=False).name)


@secrets.command()
@name_argument
@one_queue_option("Delete this queue's secret, and not your own.")
@click.option("--owner", metavar="USER", shell_complete=complete_user, help="Delete this user's, as an administrator.")
def delete(name: str, queue: int | str | None, owner: str | None) -> None:
    """Delete a secret. Waiting jobs that name it will fail to start."""
    if queue is not None and owner is not None:
        raise click.UsageError("A secret belongs to a queue or to a user. Give --queue or --owner.")
    connect().delete_secret(name, queue=queue, owner=owner)
    click.echo(name)
