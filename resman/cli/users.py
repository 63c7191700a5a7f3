"""The commands that manage users."""

from collections.abc import Iterable
from typing import Any

import click

from resman.cli.asking import confirm, yes_option
from resman.cli.connection import connect
from resman.cli.job_options import given, together
from resman.cli.listing import Listing
from resman.cli.output import json_option, note, print_facts, print_json, print_table, some_of, yes_or_no
from resman.cli.parameters import complete_group, complete_user
from resman.client import User

ENDED_IN_A_LINE = 20

user_argument = click.argument("username", metavar="USER", shell_complete=complete_user)
field_options = together(
    click.option("--email", metavar="ADDRESS", help="Their email address."),
    click.option("--staff/--no-staff", default=None, help="Whether they may log in to the admin."),
    click.option("--administrator/--no-administrator", default=None, help="Whether they may see and do everything."),
    json_option,
)


@click.command()
@json_option
def whoami(as_json: bool) -> None:
    """Show who you are signed in as, and what you may do."""
    client = connect()
    me = client.me()
    if as_json:
        print_json(me)
        return
    names = client.queue_names()
    scope = [names.get(each, str(each)) for each in me.token.queues or ()]
    print_facts(
        {
            "User": me.username + (" (administrator)" if me.administrator else ""),
            "Address": client.url,
            "Groups": ", ".join(me.groups),
            "Roles": ", ".join(f"{each.role} of {each.queue}" for each in me.roles),
            "Token's queues": ", ".join(scope),
            "Token's rights": me.token.read_only and "read only",
            "Token expires": me.token.expires_at,
        }
    )


@click.group(cls=Listing)
def users() -> None:
    """List, create, change and deactivate users."""


@users.command("list")
@click.option("--filter", "where", metavar="ODATA", help='An OData filter, such as "administrator and active".')
@json_option
def list_users(where: str | None, as_json: bool) -> None:
    """List users."""
    found = list(connect().users(where))
    if as_json:
        print_json(found)
    else:
        _print(found)


@users.command()
@click.argument("username", metavar="USER")
@click.option(
    "-g",
    "--group",
    "groups",
    multiple=True,
    metavar="GROUP",
    shell_complete=complete_group,
    help="Add them to this group. May be repeated.",
)
@field_options
def create(username: str, groups: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Create a user.

    They have no token until you run `resman token create NAME --user USER`, and no password until one is set in the
    admin.
    """
    client = connect()
    joined = [client.group(each) for each in groups]  # first, so that a wrong name changes nothing
    username = client.create_user(username, **given(flags)).username
    for group in joined:
        client.update_group(group.name, add=[username])
    _show(client.user(username), as_json)


@users.command()
@user_argument
@field_options
def update(username: str, as_json: bool, **flags: Any) -> None:
    """Change what is given of a user, and keep the rest."""
    if not given(flags):
        raise click.UsageError("Give an option that says what to change.")
    _show(connect().update_user(username, **given(flags)), as_json)


@users.command()
@user_argument
@yes_option
@json_option
def deactivate(username: str, yes: bool, as_json: bool) -> None:
    """Make a user inactive, since users are never deleted.

    It ends their jobs, reservations and credentials. Activating the user again restores none of those.
    """
    client = connect()
    if client.user(username).active and not yes:
        confirm(f"This cancels the jobs of {username}, and revokes their tokens and all that those created.")
    changed = client.update_user(username, active=False)
    _show(changed, as_json)
    for kind, items in (changed.ended or {}).items():
        if items:
            names = some_of([each["name"] for each in items], ENDED_IN_A_LINE)
            note(f"Ended {kind.replace('_', ' ')} ({len(items):,}): {names}")


@users.command()
@user_argument
@json_option
def activate(username: str, as_json: bool) -> None:
    """Make a user active again. They have the groups and grants that they had."""
    _show(connect().update_user(username, active=True), as_json)


def _show(user: User, as_json: bool) -> None:
    if as_json:
        print_json(user)
    else:
        _print([user])


def _print(found: Iterable[User]) -> None:
    rows = [
        (it.username, it.email, *map(yes_or_no, (it.active, it.staff, it.administrator)), ",".join(it.groups))
        for it in found
    ]
    print_table(("USER", "EMAIL", "ACTIVE", "STAFF", "ADMINISTRATOR", "GROUPS"), rows)
