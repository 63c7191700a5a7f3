"""Writing OData filters."""


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def equals(field: str, text: str) -> str:
    return f"{field} eq {quoted(text)}"


def all_of(*conditions: str | None) -> str | None:
    return " and ".join(f"({each})" for each in conditions if each) or None
