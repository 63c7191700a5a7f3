"""The commands that list and delete stored inputs, and the sending of those that `resman run` is given."""

from collections.abc import Sequence

import click

from resman.cli.connection import connect
from resman.cli.output import json_option, print_json, print_table
from resman.cli.progress import name_skipped, showing, size_in_words
from resman.client import Client, LocalInput, Progress
from resman.client.paths import split_source


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def inputs(context: click.Context, as_json: bool) -> None:
    """List the inputs that you have stored, or delete some."""
    if context.invoked_subcommand:
        return
    client = connect()
    found = list(client.inputs())
    if as_json:
        print_json(found)
        return
    rows = [
        (it.id, it.name, it.files, size_in_words(it.size), it.used_at, "in use" if it.in_use else it.expires_at)
        for it in found
    ]
    print_table(("ID", "FROM", "FILES", "SIZE", "USED", "EXPIRES"), rows)
    usage = client.input_usage()
    held, uploads, limit = map(size_in_words, (usage.input_bytes, usage.upload_bytes, usage.limit_bytes))
    click.echo(f"Your inputs take {held} and your uploads {uploads}, of {limit}.", err=True)


@inputs.command()
@click.argument("input_ids", metavar="ID...", nargs=-1, required=True)
def delete(input_ids: Sequence[str]) -> None:
    """Delete inputs. The jobs that have them must be cleaned first."""
    client = connect()
    for input_id in input_ids:
        client.delete_input(input_id)
        click.echo(input_id)


@inputs.command()
def prune() -> None:
    """Delete all your inputs that no job has. Cleaned jobs that had them can no longer be rerun."""
    deleted, freed = connect().prune_inputs()
    click.echo(f"Deleted {deleted:,} input{'' if deleted == 1 else 's'}, and freed {size_in_words(freed)}.")


def sources(_context: click.Context, _parameter: click.Parameter, texts: Sequence[str]) -> list[tuple[str, str | None]]:
    try:
        return [split_source(text) for text in texts]
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def read(named: Sequence[tuple[str, str | None]]) -> list[LocalInput]:
    reading = Progress()
    with showing(reading, "Reading", "Read"):
        found = [LocalInput(source, path, reading) for source, path in named]
    name_skipped(reading)
    return found


def send(client: Client, named: Sequence[tuple[str, str | None]]) -> list[dict[str, str]]:
    """Return the job's `inputs`."""
    found, sending = read(named), Progress()
    with showing(sending, "Sending", "Sent"):
        return [client.store_input(each, progress=sending) for each in found]
