"""Signing in, and tokens."""

import os
import re
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from resman.cli.asking import is_at_terminal, yes_option
from resman.cli.connection import connect
from resman.cli.errors import CommandError
from resman.cli.output import json_option, print_json, print_table
from resman.cli.parameters import complete_queue, id_or_name
from resman.client import Client
from resman.client.certificates import read_certificates
from resman.client.credentials import Credentials, login_path, renew_login, save_login
from resman.printable import printable

MOST_DAYS = 36_500


@click.command()
@click.argument("url", envvar="RESMAN_URL")
@click.option(
    "--ca-certificate",
    metavar="FILE",
    envvar="RESMAN_CA_CERTIFICATE",
    help="Trust this private certificate or authority, in PEM, for this server alone. The login keeps a copy.",
)
def login(url: str, ca_certificate: str | None) -> None:
    """Save an address and a token for the other commands.

    The command asks for the token, or reads it from standard input.
    """
    certificates = read_certificates(ca_certificate) if ca_certificate else ""
    if url.startswith("http://") and not re.match(r"http://(localhost|127(\.\d+){3}|\[::1\])(:|/|$)", url):
        click.echo("Warning: this address is not https://, so the token crosses the network in clear.", err=True)
    if sys.stdin.isatty():
        secret = click.prompt("Token", hide_input=True, err=True)
    else:
        secret = sys.stdin.buffer.readline().decode("utf-8-sig", errors="replace")
    if not (secret := secret.strip()):
        raise CommandError("No token was given. Make one in the admin, or with `resman token create`.")
    with connect(url=url, token=secret, ca_certificate=certificates) as client:
        caller = client.request("GET", "/me")
    save_login(Credentials(client.url, secret, certificates))
    click.echo(printable(f"Logged in to {client.url} as {caller['username']}. The token is in {login_path()}."))
    if os.environ.get("RESMAN_TOKEN", secret) not in {secret, ""}:
        click.echo("RESMAN_TOKEN is set, and wins over this login.", err=True)


@click.group()
def token() -> None:
    """Create, list, rotate and revoke tokens."""


@token.command()
@click.argument("name")
@click.option("--days", type=click.IntRange(1, MOST_DAYS), metavar="N", help="Let the token expire after N days.")
@click.option("--user", help="Create it for this user. Only administrators may.")
@click.option(
    "-q",
    "--queue",
    "queues",
    multiple=True,
    type=id_or_name,
    metavar="QUEUE",
    shell_complete=complete_queue,
    help="Scope the token to this queue. May be repeated.",
)
@click.option("--read-only", is_flag=True, help="Let the token only read.")
@json_option
def create(
    name: str, days: int | None, user: str | None, queues: tuple[int | str, ...], read_only: bool, as_json: bool
) -> None:
    """Create a token, and print its secret.

    The secret is never shown again. The new token stops working when the token that you are using does.
    """
    client = connect()
    body = {
        "name": name,
        "user": user,
        "expires_at": days and (datetime.now(UTC) + timedelta(days)).isoformat(),
        "queues": [client.queue(queue).id for queue in queues],
        "read_only": read_only,
    }
    made = client.request("POST", "/tokens", json={key: value for key, value in body.items() if value})
    if as_json:
        print_json(made)
    else:
        click.echo(made["secret"])


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List tokens, without their secrets."""
    client = connect()
    tokens = list(client.iterate("/tokens"))
    if as_json:
        print_json(tokens)
        return
    names = client.queue_names()
    print_table(("ID", "NAME", "USER", "QUEUES", "RIGHTS", "EXPIRES", "LAST USED"), [_row(t, names) for t in tokens])


def _row(token: dict[str, Any], queue_names: dict[int, str]) -> list[object]:
    queues = "all" if token["queues"] is None else ", ".join(queue_names.get(q, str(q)) for q in token["queues"])
    ends = [datetime.fromisoformat(token[key]) for key in ("expires_at", "lapses_at") if token[key]]
    times = [min(ends, default=None), token["last_used_at"] and datetime.fromisoformat(token["last_used_at"])]
    return [token["id"], token["name"], token["user"], queues, "read" if token["read_only"] else "all", *times]


@token.command()
@click.argument("which", metavar="TOKEN", type=id_or_name)
@yes_option
def revoke(which: int | str, yes: bool) -> None:
    """Revoke a token, by its id or its name, and the credentials that were created with it.

    At a terminal, it asks first if that ends tokens of other users.
    """
    client = connect()
    token_id = _id_of(client, which)
    if not yes and is_at_terminal() and (users := _dependent_users(client, token_id)):
        click.confirm(printable(f"This also ends tokens of {', '.join(users)}. Revoke it?"), abort=True, err=True)
    client.request("DELETE", f"/tokens/{token_id}")
    click.echo(token_id)


def _dependent_users(client: Client, token_id: int) -> list[str]:
    """The other users who hold a token that came from it."""
    holders: dict[int, str] = {}
    for each in sorted(client.iterate("/tokens"), key=lambda each: each["id"]):  # a parent before its children
        if each["id"] == token_id or each["parent_id"] in holders:
            holders[each["id"]] = each["user"]
    return sorted(set(holders.values()) - {holders.get(token_id, "")})


@token.command()
@click.argument("which", metavar="[TOKEN]", type=id_or_name, required=False)
def rotate(which: int | str | None) -> None:
    """Give a token a new secret, and print that secret.

    TOKEN is the token that you are using, which is the default, or one that was created with it. Everything that was
    created with the token keeps working, and a saved login gets the new secret.
    """
    client = connect()
    token_id = client.request("GET", "/me")["token_id"] if which is None else _id_of(client, which)
    if token_id is None:
        raise CommandError("You are using an OIDC token, which only its issuer can renew.")
    before = next((each["prefix"] for each in client.iterate("/tokens") if each["id"] == token_id), None)
    secret = client.request("POST", f"/tokens/{token_id}/rotate")["secret"]
    click.echo(secret)
    if before and renew_login(client.url, before, secret):
        click.echo(printable(f"The login in {login_path()} has the new secret."), err=True)


def _id_of(client: Client, which: int | str) -> int:
    ids = [which] if isinstance(which, int) else [t["id"] for t in client.iterate("/tokens") if t["name"] == which]
    if len(ids) != 1:
        raise CommandError(f"{len(ids)} tokens are named {which}. Give an id from `resman token list`.")
    return ids[0]
