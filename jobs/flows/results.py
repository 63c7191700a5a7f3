"""Finds an op's results in its log."""

import time
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from pydantic import Field

from jobs.catalogue.shapes import checked_by
from jobs.flows.patterns import compile_pattern
from jobs.flows.syntax import Shape

SECONDS_PER_PATTERN = 2.0  # of matching, over the whole log
MAX_RESULT_SIZE = 1024**2  # characters, for one key

# The format's own example of `results` uses this to show an error as a value, so it alone is let in.
_DELIBERATELY_BROKEN = "\\"


def _check_pattern(source: str) -> None:
    if source != _DELIBERATELY_BROKEN:
        compile_pattern(source)


def _check_streams(streams: list[str]) -> None:
    if len(set(streams)) < len(streams):
        raise ValueError("A stream is given twice")


class ResultPattern(Shape):
    regex: Annotated[str, checked_by(_check_pattern)]
    log_type: Annotated[list[Literal["stdin", "stdout", "stderr", "nodeerr"]], checked_by(_check_streams)] = Field(
        alias="logType", min_length=1
    )


def from_text(pattern: object) -> object:
    if not isinstance(pattern, str):
        return pattern
    _check_pattern(pattern)
    return ResultPattern.model_construct(regex=pattern, log_type=["stdout", "stderr"])


def extract(patterns: Mapping[str, ResultPattern], lines: Iterable[str]) -> dict[str, list[str] | str]:
    """For each key, every matching line's match and then its groups; or words that say why there are none.

    `lines` is read once, and no further than needed.
    """
    results: dict[str, list[str] | str] = {key: [] for key in patterns}
    searches = {}
    for key, pattern in patterns.items():
        if {"stdout", "stderr"}.intersection(pattern.log_type):  # a log holds both as one
            try:
                searches[key] = _Search(pattern.regex)
                results[key] = searches[key].found
            except ValueError as error:
                results[key] = f"Error: {error}"
    remaining = iter(lines)
    while searches and (line := next(remaining, None)) is not None:
        text = line.rstrip("\r\n").replace("\0", "\ufffd")  # PostgreSQL could not store a NUL
        for key, search in list(searches.items()):
            if fault := search.read(text):
                results[key] = f"Error: {fault}"
                del searches[key]
    return results


class _Search:
    def __init__(self, source: str) -> None:
        self.found: list[str] = []
        self._pattern = compile_pattern(source)
        self._seconds_left, self._room = SECONDS_PER_PATTERN, MAX_RESULT_SIZE

    def read(self, line: str) -> str | None:
        """Return why the search must end, if it must."""
        try:
            match = self._search(line)
        except TimeoutError:
            return f"The pattern took more than {SECONDS_PER_PATTERN:g} s"
        except MemoryError:
            return "The pattern needs too much memory"
        self.found += match
        self._room -= sum(len(each) + 1 for each in match)
        return f"The matches have more than {MAX_RESULT_SIZE:,} characters" if self._room < 0 else None

    def _search(self, line: str) -> list[str]:
        if self._seconds_left <= 0:
            raise TimeoutError
        started = time.thread_time()  # a busy machine must not change a result
        match = self._pattern.search(line, timeout=self._seconds_left)
        self._seconds_left -= time.thread_time() - started
        return [match[0], *match.groups("")] if match else []
