"""The commands that manage webhooks."""

from collections.abc import Iterable
from itertools import islice
from typing import BinaryIO

import click

from resman.cli.connection import connect
from resman.cli.hidden_input import read_hidden
from resman.cli.job_options import together
from resman.cli.job_selection import STATUSES
from resman.cli.listing import Listing
from resman.cli.output import json_option, limit_option, note, print_json, print_table
from resman.cli.parameters import one_queue_option
from resman.client import Client, Webhook
from resman.client.webhooks import WebhookFields

id_argument = click.argument("webhook_id", metavar="ID", type=click.IntRange(min=1))
field_options = together(
    one_queue_option("Send only for this queue's jobs."),
    click.option(
        "-s",
        "--status",
        "statuses",
        type=click.Choice(STATUSES),
        multiple=True,
        help="Send only changes to this status. May be repeated.",
    ),
    click.option(
        "--secret-file",
        type=click.File("rb"),
        metavar="FILE",
        help="Sign with the secret in this file, or in standard input if it is -.",
    ),
    json_option,
)


@click.group(cls=Listing)
def webhooks() -> None:
    """List and manage webhooks, which tell programs about jobs."""


@webhooks.command("list")
@json_option
def list_webhooks(as_json: bool) -> None:
    """List webhooks."""
    client = connect()
    found = list(client.webhooks())
    if as_json:
        print_json(found)
    else:
        _print(client, found)


@webhooks.command()
@click.argument("url")
@field_options
def create(
    url: str, queue: int | str | None, statuses: tuple[str, ...], secret_file: BinaryIO | None, as_json: bool
) -> None:
    """Create a webhook, and print the secret that signs its requests.

    The secret is never shown again. If the URL itself is confidential, give - and type or pipe it.
    """
    made = connect().create_webhook(_url(url), **_fields(queue, statuses, secret_file))
    if as_json:
        print_json(made)
        return
    note(f"Created webhook {made.id}." + (" Save its secret, which is not shown again." if made.secret else ""))
    if made.secret:
        click.echo(made.secret)


@webhooks.command()
@id_argument
@click.option("--url", help="Send to this URL. With -, type or pipe it.")
@click.option("--all-queues", is_flag=True, help="Send for the jobs of every queue.")
@click.option("--all-statuses", is_flag=True, help="Send every change of status.")
@field_options
def update(
    webhook_id: int,
    url: str | None,
    all_queues: bool,
    all_statuses: bool,
    queue: int | str | None,
    statuses: tuple[str, ...],
    secret_file: BinaryIO | None,
    as_json: bool,
) -> None:
    """Change what is given of a webhook, and keep the rest.

    From then on it depends on the token that you are using, so this also mends one whose token has ended.
    """
    if (all_queues and queue is not None) or (all_statuses and statuses):
        raise click.UsageError("--all-queues excludes --queue, and --all-statuses excludes --status.")
    client, url, fields = connect(), url and _url(url), _fields(queue, statuses, secret_file)
    if all_queues:
        fields["queue"] = None
    if all_statuses:
        fields["statuses"] = ()
    changed = client.update_webhook(webhook_id, url, **fields)
    if as_json:
        print_json(changed)
    else:
        _print(client, [changed])


@webhooks.command()
@id_argument
def delete(webhook_id: int) -> None:
    """Delete a webhook and its deliveries."""
    connect().delete_webhook(webhook_id)
    click.echo(webhook_id)


@webhooks.command()
@id_argument
@limit_option
@json_option
def deliveries(webhook_id: int, limit: int, as_json: bool) -> None:
    """List what a webhook has sent or is trying to send, newest first."""
    found = list(islice(connect().deliveries(webhook_id, newest_first=True), limit or None))
    if as_json:
        print_json(found)
        return
    header = ("TIME", "JOB", "TYPE", "STATUS", "TRIES", "NEXT TRY", "ERROR")
    rows = [
        (it.created_at, it.job_id, it.payload.get("type"), it.status, it.attempts, it.next_attempt_at, it.error)
        for it in found
    ]
    print_table(header, rows)


def _url(given: str) -> str:
    return read_hidden("Address") if given == "-" else given


def _fields(queue: int | str | None, statuses: tuple[str, ...], secret_file: BinaryIO | None) -> WebhookFields:
    fields: WebhookFields = {}
    if queue is not None:
        fields["queue"] = queue
    if statuses:
        fields["statuses"] = statuses
    if secret_file:
        fields["secret"] = read_hidden("Secret", secret_file)
    return fields


def _print(client: Client, found: Iterable[Webhook]) -> None:
    queues = client.queue_names()
    rows = [
        (
            it.id,
            it.owner,
            queues.get(it.queue_id, it.queue_id) if it.queue_id else "all",
            ",".join(it.statuses) or "all",
            it.url,
        )
        for it in found
    ]
    print_table(("ID", "OWNER", "QUEUE", "STATUSES", "URL"), rows)
