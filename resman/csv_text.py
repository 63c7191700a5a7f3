"""Writes CSV in which a spreadsheet finds no formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

FORMULA_SIGNS = ("=", "+", "-", "@")
# Where a spreadsheet expects semicolons or tabs, as in much of Europe, a cell begins there too, whatever is quoted.
INNER_FORMULA = re.compile(r'[;\t\r\n](?=[ "]*[=+@-])')
NEGATIVE_NUMBER = re.compile(r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def csv_lines(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Each with its CR LF. None is an empty cell."""
    for row in chain([header], rows):
        line = io.StringIO()
        csv.writer(line).writerow(map(_cell, row))
        yield line.getvalue()


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str) or NEGATIVE_NUMBER.fullmatch(value):
        return value
    value = INNER_FORMULA.sub(r"\g<0>'", value)
    return f"'{value}" if value.lstrip().startswith(FORMULA_SIGNS) or value.startswith(("\t", "\r", "\n")) else value
