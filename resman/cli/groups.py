"""The commands that manage groups of users."""

from collections.abc import Iterable

import click

from resman.cli.connection import connect
from resman.cli.listing import Listing
from resman.cli.output import json_option, print_json, print_table
from resman.cli.parameters import complete_group, complete_user
from resman.client import Group

group_argument = click.argument("name", metavar="GROUP", shell_complete=complete_group)
users_argument = click.argument("usernames", metavar="USER...", nargs=-1, required=True, shell_complete=complete_user)


@click.group(cls=Listing)
def groups() -> None:
    """List and manage groups of users."""


@groups.command("list")
@json_option
def list_groups(as_json: bool) -> None:
    """List groups, with their members."""
    found = list(connect().groups())
    if as_json:
        print_json(found)
    else:
        _print(found)


@groups.command()
@click.argument("name", metavar="GROUP")
@click.argument("usernames", metavar="[USER]...", nargs=-1, shell_complete=complete_user)
@json_option
def create(name: str, usernames: tuple[str, ...], as_json: bool) -> None:
    """Create a group, with these users as its members."""
    _show(connect().create_group(name, usernames), as_json)


@groups.command()
@group_argument
@users_argument
@json_option
def add(name: str, usernames: tuple[str, ...], as_json: bool) -> None:
    """Add users to a group, which gives them its roles."""
    _show(connect().update_group(name, add=usernames), as_json)


@groups.command()
@group_argument
@users_argument
@json_option
def remove(name: str, usernames: tuple[str, ...], as_json: bool) -> None:
    """Take users out of a group."""
    _show(connect().update_group(name, remove=usernames), as_json)


@groups.command()
@group_argument
@click.argument("new_name")
@json_option
def rename(name: str, new_name: str, as_json: bool) -> None:
    """Give a group another name. It keeps its members and its grants."""
    _show(connect().update_group(name, new_name=new_name), as_json)


@groups.command()
@group_argument
def delete(name: str) -> None:
    """Delete a group that has no role on any queue."""
    connect().delete_group(name)
    click.echo(name)


def _show(group: Group, as_json: bool) -> None:
    if as_json:
        print_json(group)
    else:
        _print([group])


def _print(found: Iterable[Group]) -> None:
    print_table(("GROUP", "MEMBERS"), [(it.name, ",".join(it.members)) for it in found])
