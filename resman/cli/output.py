"""Tables for people and JSON for programs. Users' text cannot drive the terminal."""

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import click

from resman.client import Resources
from resman.printable import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    default=50,
    show_default=True,
    help="List at most N, or all if N is 0.",
)

NOTHING = "-"
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=lambda record: record.model_dump(mode="json")))


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]], *, err: bool = False) -> None:
    lines = [[_cell(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    padded = (
        "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
        for line in lines
    )
    click.echo("".join(f"{line.rstrip()}\n" for line in padded), nl=False, err=err)


def print_facts(facts: Mapping[str, object]) -> None:
    """A line for each that has a value."""
    print_table(None, [(f"{label}:", value) for label, value in facts.items() if value])


def print_text(text: str) -> None:
    for line in text.splitlines():
        click.echo(printable(line))


def yes_or_no(value: bool) -> str:
    return "yes" if value else "no"


def note(text: str) -> None:
    """For the person, and not for a program that reads standard output."""
    click.echo(printable(text), err=True)


def some_of(names: Sequence[str], most: int) -> str:
    return ",".join(names[:most]) + (f",+{len(names) - most}" if len(names) > most else "")


def pairs(mapping: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in mapping.items())


def duration(start: datetime | None, end: datetime | None = None) -> str | None:
    """Such as `3h05m`. With no end, until now."""
    if start is None:
        return None
    seconds = max(0, int(((end or datetime.now(UTC)) - start).total_seconds()))
    for (unit, size), (smaller, smaller_size) in pairwise(_UNITS):
        if seconds >= size:
            return f"{seconds // size}{unit}{seconds % size // smaller_size:02}{smaller}"
    return f"{seconds}s"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def number(value: float) -> str:
    return f"{value:.3f}".rstrip("0").rstrip(".")


def amounts_in_words(resources: Resources) -> str:
    amounts = {"CPU": resources.cpu, "GiB of memory": resources.memory_gb, "GPU": resources.nvidia_gpu}
    return ", ".join(f"{number(amount)} {unit}" for unit, amount in amounts.items() if amount) or "no limits"


def _cell(value: object) -> str:
    if value is None or value == "":
        return NOTHING
    if isinstance(value, datetime):
        return local_time(value)
    return number(value) if isinstance(value, float) else printable(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)
