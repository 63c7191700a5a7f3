"""Asking before a command does what cannot be undone."""

import sys

import click

from resman.cli.errors import CommandError
from resman.printable import printable

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")


def is_at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(consequence: str) -> None:
    """Returns only if the user agrees. A script's standard input is not taken for an answer."""
    if not is_at_terminal():
        raise CommandError(f"{consequence} Give --yes to confirm it. Nothing was changed.")
    click.confirm(f"{printable(consequence)} Go on?", abort=True, err=True)
