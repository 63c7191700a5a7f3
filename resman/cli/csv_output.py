"""CSV for spreadsheets and programs."""

import sys
from collections.abc import Iterable, Sequence

import click

from resman.csv_text import csv_lines
from resman.printable import printable

csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


def print_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """In UTF-8, whatever the locale."""
    lines = csv_lines(header, rows)
    if sys.stdout.isatty():
        click.echo("\n".join(printable(line.removesuffix("\r\n")) for line in lines))
    else:
        click.echo("".join(lines).encode(), nl=False)
