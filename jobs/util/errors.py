"""How the domain refuses. The API and the admin each translate these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pydantic import ValidationError

from plugins.messages import message_of


class DomainError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Problem:
    path: tuple[str | int, ...]  # from a field of the request down to the value at fault
    message: str
    kind: str = "value_error"

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.message}" if self.path else self.message


def under(path: tuple[str | int, ...], problems: Iterable[Problem]) -> list[Problem]:
    """The problems of a part, as those of the request that has it at `path`."""
    return [replace(each, path=(*path, *each.path)) for each in problems]


def problems_of(error: ValidationError) -> list[Problem]:
    return [Problem(fault["loc"], message_of(fault), fault["type"]) for fault in error.errors(include_url=False)]


class InvalidError(DomainError):
    """The input is wrong."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = tuple(problems)

    @classmethod
    def at(cls, *path: str | int, message: str) -> "InvalidError":
        return cls([Problem(path, message)])


class ConflictError(DomainError):
    """The input is sound, but what is stored stands in its way."""


class ForbiddenError(DomainError):
    """This user may not do that."""


class MissingError(DomainError):
    """There is no such workspace or file."""


class TooLargeError(DomainError):
    """It passes a limit of size, or there is no room for it."""


class UnavailableError(DomainError):
    """It may work later."""
