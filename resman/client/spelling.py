"""Finds the name that someone probably meant."""

from collections.abc import Collection
from difflib import get_close_matches

_LONGEST = 100  # comparing takes time by the square of the length


def nearest(name: str, known: Collection[str]) -> str | None:
    """A whole word counts most: by its letters, `timeout` is far from `timeout_seconds`."""
    typed = name[:_LONGEST].lower()
    with_the_word = [each for each in known if typed.removesuffix("s") in each.replace(".", "_").split("_")]
    return next(iter(with_the_word if len(with_the_word) == 1 else get_close_matches(typed, known, n=1)), None)
