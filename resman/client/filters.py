"""Writing OData filters."""

import re


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def equals(field: str, text: str) -> str:
    return f"{field} eq {quoted(text)}"


def all_of(*conditions: str | None) -> str | None:
    """A single one stays as it is, so that an error in it is reported at its own place."""
    given = [each for each in conditions if each]
    return " and ".join(f"({each})" if len(given) > 1 else each for each in given) or None


def id_or_name(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else text
