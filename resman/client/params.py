"""A sweep's params, as a program, a command line or a file gives them."""

import math
import os
from collections.abc import Iterable, Mapping
from itertools import product
from numbers import Number
from pathlib import Path
from typing import Any

from resman.client.errors import ResmanError

ParamsLike = Mapping[str, Any] | Iterable[Mapping[str, Any]]
Grid = dict[str, list[str]]
Rows = list[dict[str, str]]

MAX_FILE_BYTES = 8 * 1024**2  # the most that a request takes, in UTF-16
MAX_VALUES = 100_000  # in a request


class ParamsError(ResmanError):
    """Params that cannot be read. For a file, the message names it and the line."""


def as_texts(params: ParamsLike) -> Grid | Rows:
    """For a request. A lone value is a list of one, and a number is spelt as Python prints it."""
    if isinstance(params, Mapping):
        return {name: [_text(name, each) for each in _listed(values)] for name, values in params.items()}
    rows = list(params)
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("params is a mapping of names to lists of values, or a list of rows.")
    return [{name: _text(name, value) for name, value in row.items()} for row in rows]


def _listed(values: object) -> Iterable[object]:
    return values if isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping) else [values]


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | Number | os.PathLike):
        raise TypeError(f"A value of the param {name} must be text or a number, not {type(value).__name__}.")
    return str(value)


def parse_grid(assignments: Iterable[str]) -> Grid:
    """From `lr=0.01,0.1`. Only the comma is special. A name that comes again gets more values."""
    grid: Grid = {}
    for assignment in assignments:
        name, sign, values = assignment.partition("=")
        if not (name and sign):
            raise ParamsError(f"Write {assignment!r} as NAME=VALUE,VALUE.")
        grid.setdefault(name, []).extend(values.split(","))
    return grid


def combine(rows: Rows, grid: Grid) -> Rows:
    """Each row with each combination of the grid."""
    if twice := grid.keys() & rows[0].keys():
        raise ParamsError(f"The param {min(twice)} is also a column of the file. Give it in one place.")
    count = len(rows) * math.prod(map(len, grid.values()))
    if count * (len(rows[0]) + len(grid)) > MAX_VALUES:
        raise ParamsError(
            f"These params make {count:,} rows, with more than the {MAX_VALUES:,} values that a job takes."
        )
    return [row | dict(zip(grid, values, strict=True)) for row in rows for values in product(*grid.values())]


def read_params(path: str | os.PathLike[str]) -> Rows:
    """The rows of a CSV file with a header, or of a file of JSON lines. Raises `ParamsError`."""
    from resman.client import param_files, yaml_files  # PyYAML would slow the start of every command

    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        param_files.check_is_text(content)
        return param_files.parse(yaml_files.decode(content, MAX_FILE_BYTES))
    except OSError as error:
        raise ParamsError(f"{os.fspath(path)}: {error.strerror}.") from None
    except yaml_files.FileError as error:
        raise ParamsError(f"{os.fspath(path)}, line {error.line}: {error}.") from None
