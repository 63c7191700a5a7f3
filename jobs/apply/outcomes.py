"""What applying did to each record."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

Result = Literal["created", "changed", "unchanged"]


@dataclass(frozen=True, slots=True)
class Change:
    field: str  # dotted
    old: Any  # null is absent
    new: Any


@dataclass(frozen=True, slots=True)
class Outcome:
    kind: str
    name: str
    result: Result
    changes: list[Change]
    warnings: list[str]


def result_of(changes: list[Change], *, is_new: bool) -> Result:
    return "created" if is_new else "changed" if changes else "unchanged"


def changes_between(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if key in old and key in new and _same(before, after):
            continue
        are_objects = isinstance(before, dict | None) and isinstance(after, dict | None)
        inner = list(changes_between(before or {}, after or {}, f"{prefix}{key}.")) if are_objects else []
        yield from inner or [Change(prefix + key, before, after)]


def _same(one: Any, other: Any) -> bool:
    """As in JSON, where 1 is 1.0 but is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)
