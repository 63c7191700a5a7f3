"""The client that the commands use."""

from functools import cache
from pathlib import Path

import click

from resman.client import Client
from resman.printable import printable

RETRY_SECONDS = 60


def connect(
    retry_seconds: float = RETRY_SECONDS,
    *,
    url: str | None = None,
    token: str | None = None,
    ca_certificate: Path | str | None = None,
) -> Client:
    @cache  # once, though a command that polls hears it each time
    def show(warning: str) -> None:
        click.echo(f"Warning: {printable(warning)}", err=True)

    return Client(url, token, ca_certificate=ca_certificate, retry_seconds=retry_seconds, on_warning=show)
