"""Whose share the present request draws on. It decides nothing about rights."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Stranger:
    """A caller who has shown no token or session that works."""

    network: str


Caller = int | Stranger | None  # a user's id, whatever the token; None is the process itself

_current: ContextVar[Caller] = ContextVar("caller", default=None)


def current() -> Caller:
    return _current.get()


@contextmanager
def serving(caller: Caller) -> Iterator[None]:
    before = _current.set(caller)
    try:
        yield
    finally:
        _current.reset(before)
