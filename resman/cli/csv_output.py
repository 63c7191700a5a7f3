"""CSV for spreadsheets and programs."""

import sys
from collections.abc import Iterable, Sequence

import click

from resman.csv_text import csv_lines
from resman.printable import printable

csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")


def print_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """In UTF-8, whatever the locale."""
    is_terminal = sys.stdout.isatty()
    for line in csv_lines(header, rows):
        if is_terminal:
            click.echo(printable(line.removesuffix("\r\n")))
        else:
            click.echo(line.encode(), nl=False)
