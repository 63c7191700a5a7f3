"""Finds the name that someone probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches

# Comparing takes time by the square of the length, and the name is a user's input.
_LONGEST = 100


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that is most like `name`, whatever their case, or None if none is close."""
    by_spelling = {each.lower(): each for each in known}
    close = get_close_matches(name[:_LONGEST].lower(), by_spelling, n=1)
    return by_spelling[close[0]] if close else None
