"""Writing OData filters."""

import re


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def equals(field: str, text: str) -> str:
    return f"{field} eq {quoted(text)}"


def all_of(*conditions: str | None) -> str | None:
    return " and ".join(f"({each})" for each in conditions if each) or None


def id_or_name(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else text
