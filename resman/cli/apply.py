"""`resman apply` and `resman export`."""

import json
from collections import Counter
from typing import Any, BinaryIO, NoReturn

import click

from resman.printable import printable

MARKS = {"created": ("+", "green"), "changed": ("~", "yellow")}


@click.command()
@click.option(
    "-f",
    "--file",
    "files",
    type=click.File("rb"),
    multiple=True,
    required=True,
    help="A YAML or JSON file, or - for standard input. May be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Show what would change, and store nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the API's reply.")
def apply(files: tuple[BinaryIO, ...], dry_run: bool, as_json: bool) -> None:
    """Create or update queues, users and other records from files.

    A file may have plugins, queues, applications, runtime configs, users, groups and grants. Either all of the changes
    are stored, or none.
    """
    from resman.cli.catalogue_files import CatalogueFiles
    from resman.cli.connection import connect
    from resman.client.errors import InvalidError
    from resman.client.yaml_files import MAX_BYTES

    declared = CatalogueFiles()
    for file in files:
        declared.add(getattr(file, "name", "<stdin>"), file.read(MAX_BYTES + 1))
    _report(declared.warnings)
    if declared.faults:
        _refuse(declared.faults)
    try:
        with connect() as client:
            options = {"params": {"dry_run": dry_run}, "json": declared.body, "timeout": 600}
            reply = client.request("POST", "/apply", repeatable=True, **options)
    except InvalidError as error:
        _refuse(declared.traced((each.location[1:], each.message) for each in error.problems))
    if as_json:
        click.echo(json.dumps(reply, indent=2))
    else:
        _show(reply["records"], dry_run)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not YAML.")
def export(as_json: bool) -> None:
    """Print the installation's records as `resman apply` reads them.

    They are the catalogue, users, groups and grants. Passwords, tokens, credentials and secrets are left out.
    """
    from resman.cli.connection import connect
    from resman.client import yaml_files

    with connect() as client:
        document = client.request("GET", "/export")
    click.echo(json.dumps(document, indent=2) if as_json else yaml_files.write(document), nl=as_json)


def _report(lines: list[str]) -> None:
    for line in lines:
        click.echo(printable(line), err=True)


def _refuse(faults: list[str]) -> NoReturn:
    _report(faults)
    raise click.ClickException("Nothing was changed.")


def _show(records: list[dict[str, Any]], dry_run: bool) -> None:
    for record in records:
        subject = printable(f"{record['kind']} {record['name']}")
        if record["result"] in MARKS:
            mark, colour = MARKS[record["result"]]
            click.secho(f"{mark} {subject}", fg=colour)
        for change in record["changes"]:
            old, new = (json.dumps(change[side], ensure_ascii=False) for side in ("old", "new"))
            difference = new if record["result"] == "created" else f"{old} -> {new}"
            click.echo(printable(f"    {change['field']}: {difference}"))
        for warning in record["warnings"]:
            click.echo(f"Warning: {subject}: {printable(warning)}", err=True)
    counts = Counter(record["result"] for record in records)
    summary = ", ".join(f"{counts[result]} {result}" for result in ("created", "changed", "unchanged"))
    click.echo(f"{summary}. This was a dry run: nothing was stored." if dry_run else f"{summary}.")
