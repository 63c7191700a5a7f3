"""The rules for a sweep's params. None of them expands a grid."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator

from jobs.catalogue import schemas
from jobs.sweeps.params import NAME, PLACEHOLDER, Params, axes_of, longest_values
from jobs.util import limits
from jobs.util.env_values import check_written_out
from jobs.util.written_numbers import as_written


def _parse(params: Any) -> Params | None:
    """By hand, since a union would put the names of its branches into an error's path."""
    if params in (None, {}):
        return None
    if isinstance(params, dict):
        _check_names(params)
        parsed: Params = _parse_grid(params)
    elif isinstance(params, list) and all(isinstance(row, dict) for row in params):
        parsed = _parse_rows(params)
    else:
        raise ValueError("Expected an object with a list of values for each name, or a list of objects")
    if (count := count_replicas(parsed)) > limits.MAX_REPLICAS:
        raise ValueError(f"These make {count:,} replicas, and the most is {limits.MAX_REPLICAS:,}")
    if (size := sum(len(name) + 1 + most for name, most in longest(parsed).items())) > limits.MAX_EXEC_STRING_BYTES:
        raise ValueError(
            f"The names and their longest values take {size:,} bytes, and the most is {limits.MAX_EXEC_STRING_BYTES:,}"
        )
    return parsed


AskedParams = Annotated[Params | None, BeforeValidator(_parse)]


def _parse_grid(grid: dict[str, Any]) -> Params:
    for name, values in grid.items():
        if not (isinstance(values, list) and values):
            raise ValueError(f"The param {name} needs a list of at least one value")
    return {name: [_text(name, value) for value in values] for name, values in grid.items()}


def _parse_rows(rows: list[dict[str, Any]]) -> Params:
    if not (rows and rows[0]):
        raise ValueError("A list needs at least one row, with at least one param")
    _check_names(rows[0])
    for index, row in enumerate(rows):
        if differing := row.keys() ^ rows[0].keys():
            raise ValueError(f"Only one of rows 0 and {index} has {min(differing)}. Give every row the same names")
    return [{name: _text(name, value) for name, value in row.items()} for row in rows]


def _check_names(named: dict[str, Any]) -> None:
    if len(named) > limits.MAX_PARAMS:
        raise ValueError(f"There are {len(named):,} params, and the most is {limits.MAX_PARAMS}")
    for name in named:
        if len(name) > limits.MAX_PARAM_NAME_LENGTH or not re.fullmatch(NAME, name):
            raise ValueError(
                f"A param is a variable, so {name[: limits.MAX_NAME_LENGTH]!r} must be named with up to "
                f"{limits.MAX_PARAM_NAME_LENGTH} letters, digits and '_', and no digit first"
            )
        if name == schemas.GPU_VARIABLE or name.startswith("RESMAN_"):
            raise ValueError(f"resman sets {name} itself")


def _text(name: str, value: object) -> str:
    if isinstance(value, int | float):
        return as_written(value)
    if not isinstance(value, str):
        raise ValueError(f"A value of {name} must be text, a number, true or false")
    check_written_out({name: value})
    return value


def count_replicas(params: Params) -> int:
    return math.prod(axis["count"] for axis in axes_of(params))


def names_of(params: Params | None) -> list[str]:
    return [name for axis in axes_of(params) for name in axis["names"]] if params else []


def longest(params: Params) -> dict[str, int]:
    """The bytes of each name's longest value."""
    return {name: len(value.encode()) for name, value in longest_values(params).items()}


def filled_sizes(words: Iterable[str], sizes: dict[str, int]) -> list[int]:
    """The bytes of each word, with values of these sizes for its placeholders."""
    return [
        len(word.encode()) + sum(sizes[name] - len(name) - 2 for name in PLACEHOLDER.findall(word) if name in sizes)
        for word in words
    ]
