"""`resman api`, for the routes that have no command of their own."""

import json
import sys
from typing import BinaryIO

import click

from resman.cli.connection import connect
from resman.cli.output import print_json, print_text
from resman.client.credentials import BASE_PATH

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


@click.command()
@click.argument("route")
@click.option(
    "-X",
    "--method",
    type=click.Choice(METHODS, case_sensitive=False),
    metavar="METHOD",
    help="GET, POST, PUT, PATCH or DELETE. The default is GET, or POST with a body.",
)
@click.option("-d", "--data", metavar="JSON", help="The body.")
@click.option(
    "-f", "--file", type=click.File("rb"), metavar="FILE", help="Read the body from this file, or - for standard input."
)
def api(route: str, method: str | None, data: str | None, file: BinaryIO | None) -> None:
    """Call any route of the API, and print the reply.

    ROUTE is below /api/resources/v1, such as `/metrics` or `/jobs?limit=5`, unless it begins with /api/fleet/v1 or
    /api/node/v1.
    """
    route = route.removeprefix(BASE_PATH)  # as the OpenAPI document has it
    if not route.startswith("/") or route.startswith("//") or not route.isprintable():
        raise click.BadParameter("it is a path that begins with one /, as in /metrics.", param_hint="ROUTE")
    if data is not None and file is not None:
        raise click.UsageError("Give --data or --file.")
    body = file.read() if file else data
    try:
        options = {} if body is None else {"content": json.dumps(json.loads(body))}  # json reads UTF-16 and marks too
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"The body is not JSON: {error}.") from None
    headers = {"Content-Type": "application/json"}
    reply = connect().send(method or ("POST" if options else "GET"), route, headers=headers, **options)
    if reply.content and reply.headers.get("Content-Type", "").startswith("application/json"):
        print_json(reply.json())
    elif sys.stdout.isatty():
        print_text(reply.text)
    else:
        click.echo(reply.content, nl=False)
