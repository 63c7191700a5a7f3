"""The value of a host's metric, as a person types it into a form or a command line."""

import json

Value = bool | int | float | str


def read_value(typed: str) -> Value:
    """It is text unless JSON reads it as a number, true, false or quoted text."""
    if typed.lstrip().startswith(("[", "{")):
        return typed
    try:
        value = json.loads(typed, parse_constant=str)
    except ValueError:
        return typed
    return value if isinstance(value, Value) else typed
