"""Writing OData filters."""


def equals(field: str, text: str) -> str:
    return f"{field} eq '" + text.replace("'", "''") + "'"


def all_of(*conditions: str | None) -> str | None:
    return " and ".join(f"({each})" for each in conditions if each) or None
