"""The commands that manage rollout stores."""

from collections.abc import Iterable

import click

from resman.cli.connection import connect
from resman.cli.grants import check_one_grantee, grantee_options
from resman.cli.listing import Listing
from resman.cli.output import json_option, print_json, print_table
from resman.cli.parameters import complete_store
from resman.client import StoreGrant

name_argument = click.argument("name", shell_complete=complete_store)


@click.group(cls=Listing)
def stores() -> None:
    """List rollout stores, or manage one."""


@stores.command("list")
@json_option
def list_stores(as_json: bool) -> None:
    """List rollout stores."""
    client = connect()
    found = list(client.stores())
    if as_json:
        print_json(found)
    else:
        rows = [(it.name, it.owner, it.created_at, f"{client.url}{it.path}") for it in found]
        print_table(("NAME", "OWNER", "CREATED", "URL"), rows)


@stores.command()
@name_argument
def create(name: str) -> None:
    """Make a store of your own, and print its name."""
    click.echo(connect().create_store(name).name)


@stores.command()
@click.argument("name", default="default")
def url(name: str) -> None:
    """Print the URL for Agent Lightning's client. Your token is in it."""
    click.echo(connect().store_url(name))


@stores.command()
@name_argument
@click.confirmation_option("-y", "--yes", prompt="Delete the store, with all its rollouts and spans?")
def delete(name: str) -> None:
    """Delete a store and all that it holds, and cancel its runners."""
    connect().delete_store(name)
    click.echo(name)


@stores.command()
@name_argument
@json_option
def grants(name: str, as_json: bool) -> None:
    """List who has a role in a store."""
    found = list(connect().store_grants(name))
    if as_json:
        print_json(found)
    else:
        _print_grants(found)


@stores.command()
@name_argument
@click.argument("role", type=click.Choice(["viewer", "writer"]))
@grantee_options
def grant(name: str, role: str, user: str | None, group: str | None) -> None:
    """Give a user or a group a role in a store."""
    check_one_grantee(user, group)
    _print_grants([connect().grant_store(name, role, user=user, group=group)])


@stores.command()
@name_argument
@grantee_options
def revoke(name: str, user: str | None, group: str | None) -> None:
    """Take a user's or a group's role away."""
    check_one_grantee(user, group)
    connect().revoke_store(name, user=user, group=group)


def _print_grants(found: Iterable[StoreGrant]) -> None:
    print_table(("USER", "GROUP", "ROLE"), [(it.user, it.group, it.role) for it in found])
