"""Reads rows of params from CSV or JSON lines, as editors and spreadsheets save them. Values stay as they are spelt."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from resman.client.yaml_files import FileError

Row = dict[str, str]

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
DELIMITER = re.compile(r"[,;\t|]")
DELIMITER_LINE = re.compile(r'\s*"?sep=([,;\t|])"?[,;\t|]*$', re.MULTILINE)  # as Excel reads it
BLANK_LINES = re.compile(r'[\s,;|"]*\n')
DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
# `sum` and `mean` are usual values of params, so only a spreadsheet's spelling counts.
SUMMARY_LABEL = re.compile(r"(?:(?i:(?:grand |sub)?totals?)|Sum|SUM|Summe|Gesamt|Gesamtergebnis|Ergebnis):?")
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SPACE = re.compile(r"\s*")


def check_is_text(content: bytes) -> None:
    if content.startswith(WORKBOOK_SIGNATURES):
        raise FileError(1, "This is a workbook. Save it as CSV")


def parse(text: str) -> list[Row]:
    """Raises `FileError`."""
    text = text.removesuffix("\x1a")  # the end of a file, to old Windows programs
    if "\0" in text:
        raise FileError(text.count("\n", 0, text.index("\0")) + 1, "A NUL is not allowed")
    rows: list[Row] = []
    for line, row in _json_rows(text) if text.lstrip().startswith(("{", "[")) else _csv_rows(text):
        if not rows:
            _check_names(line, list(row))
        elif differing := row.keys() ^ rows[0].keys():
            raise FileError(line, f"Only one of this row and the first has {min(differing)}. Give all the same names")
        rows.append(row)
    if not rows:
        raise FileError(
            1, "The file has no row of values. A CSV file has the names first, then a line for each replica"
        )
    return rows


def _check_names(line: int, names: Sequence[str]) -> None:
    seen = set()
    for name in names or [""]:
        if not NAME.fullmatch(name):
            rule = (
                "A name is made of letters, digits and '_', with no digit first, and the names come first in the file"
            )
            raise FileError(line, f"{name[:100]!r} cannot name a param. {rule}")
        if name in seen:
            raise FileError(line, f"The name {name} comes twice")
        seen.add(name)


def _csv_rows(text: str) -> Iterator[tuple[int, Row]]:
    # No name has a delimiter in it, so the header shows which one the file uses.
    declared = DELIMITER_LINE.match(text)
    start = declared.end() if declared else 0
    start = blank.end() if (blank := BLANK_LINES.match(text, start)) else start
    found = DELIMITER.search(text[start:].partition("\n")[0])
    delimiter = declared[1] if declared else found[0] if found else ","
    first_line = text.count("\n", 0, start) + 1
    is_padded = " " in text[start:].partition("\n")[0].strip()
    records = _records(text[start:], first_line, delimiter, is_padded=is_padded)
    if not (first := next(records, None)):
        return
    header = [cell.strip() for cell in first[1]]
    names = [name for name in header if name]
    _check_names(first_line, names)
    above: list[Row] = []
    for line, cells in records:
        if [cell.strip() for cell in cells] == header:
            raise FileError(line, "This repeats the line of names")
        if len(cells) <= header.index(names[-1]):
            raise FileError(line, f"This row has {len(cells)} of the {len(names)} values that line {first_line} names")
        row = dict(zip(header, cells, strict=False))
        if not header[0] and cells[0].strip().isdecimal():
            advice = "Name it, or leave it out, as pandas does with index=False"
            raise FileError(first_line, f"The first column has no name, and may hold the rows' numbers. {advice}")
        if any(cell.strip() for index, cell in enumerate(cells) if index >= len(header) or not header[index]):
            advice = f"Put the names first, and quote a value that has {delimiter!r} in it"
            raise FileError(line, f"This row has a value for which line {first_line} has no name. {advice}")
        if delimiter != "," and (odd := next(filter(DECIMAL_COMMA.fullmatch, cells), None)):
            advice = f"Write {odd.replace(',', '.')}, or keep the comma by using JSON lines or commas between values"
            raise FileError(line, f"{odd} may be a number with a decimal comma. {advice}")
        row = {name: row[name] for name in names}
        if _is_totals(row, above):
            raise FileError(line, "This looks like a row of totals. Delete it, or use JSON lines if it is to run")
        above.append(row)
        yield line, row


def _is_totals(row: Row, above: Sequence[Row]) -> bool:
    """A label, and beside it a column's sum, or gaps where the other rows have values."""
    label = next((name for name, value in row.items() if value.strip()), None)
    if not (label and above and SUMMARY_LABEL.fullmatch(row[label].strip())):
        return False
    if any(SUMMARY_LABEL.fullmatch(each[label].strip()) for each in reversed(above)):  # then it is a value
        return False
    columns = {name: [each[name].strip() for each in above] for name in row if name != label}
    return any(_is_sum(row[name], column) if row[name].strip() else all(column) for name, column in columns.items())


def _is_sum(total: str, parts: Sequence[str]) -> bool:
    try:
        return len(parts) > 1 and math.isclose(float(total), sum(float(part or 0) for part in parts), rel_tol=0.01)
    except ValueError:
        return False


def _records(text: str, first_line: int, delimiter: str, *, is_padded: bool) -> Iterator[tuple[int, list[str]]]:
    """Without the empty ones. A line of just `""` is an empty value, in a file of one column."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    line, width = first_line, 0
    try:
        for cells in reader:
            width = width or len(cells)
            if any(map(str.strip, cells)) or (cells == [""] and width == 1):
                yield line, [cell.strip(" ") for cell in cells] if is_padded else cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise FileError(line, f"This is not valid CSV ({error}). Look for a quote that is not closed") from None


def _json_rows(text: str) -> Iterator[tuple[int, Row]]:
    """Objects one after the other, on any number of lines each, or in a list."""
    line, position = 1, 0

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(row := dict(pairs)) < len(pairs):
            _check_names(line, [name for name, _ in pairs])
        return row

    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=unique)
    counted_to = 0
    while (space := SPACE.match(text, position)) and (position := space.end()) < len(text):
        line, counted_to = line + text.count("\n", counted_to, position), position
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise FileError(line, f"This is not valid JSON: {error}") from None
        except RecursionError:
            raise FileError(line, "This is nested too deeply") from None
        for row in value if isinstance(value, list) else [value]:
            if not isinstance(row, dict):
                raise FileError(line, 'A row is a JSON object, such as {"lr": 0.1}')
            yield line, {name: _json_text(line, name, each) for name, each in row.items()}


def _json_text(line: int, name: str, value: object) -> str:
    if not isinstance(value, str | bool):
        raise FileError(line, f"The value of {name} must be text, a number, true or false. Put it in quotes")
    return value if isinstance(value, str) else json.dumps(value)
