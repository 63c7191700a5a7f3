"""Keeps the spelling of a JSON number, for the fields that pass it on as text."""

import json


class _RespeltFloat(float):
    """One that Python would spell otherwise, such as 0.10 or 1e-3."""

    written: str


def read_float(written: str) -> float:
    """For `json.loads`, as `parse_float`."""
    if repr(number := float(written)) == written:
        return number
    respelt = _RespeltFloat(number)
    respelt.written = written
    return respelt


def as_written(number: float) -> str:
    return number.written if isinstance(number, _RespeltFloat) else json.dumps(number)
