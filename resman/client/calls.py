"""What the parts of `Client` ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from resman.client.errors import NotFoundError
from resman.client.filters import equals
from resman.client.records import Application
from resman.client.transport import Transport


class Calls(ABC):
    _transport: Transport

    @abstractmethod
    def iterate(
        self, path: str, where: str | None = None, *, newest_first: bool = False
    ) -> Iterator[dict[str, Any]]: ...

    @abstractmethod
    def application(self, application: int | str) -> Application: ...

    @abstractmethod
    def _queue_id(self, queue: int | str | None) -> int: ...

    def _named(self, path: str, noun: str, name: str, field: str = "name") -> dict[str, Any]:
        if found := next(self.iterate(path, equals(field, name)), None):
            return found
        raise NotFoundError(f"There is no {noun} named {name}.")


def without_none(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
