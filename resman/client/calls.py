"""The base of the parts of `Client`. A part has one subject, and inherits the parts whose calls it uses."""

import ssl
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import httpx

from resman.client.errors import NotFoundError
from resman.client.filters import all_of, equals
from resman.client.transport import Transport

PAGE = 100


class Calls:
    _transport: Transport

    @property
    def url(self) -> str:
        return self._transport.url

    @property
    def authorization(self) -> str:
        """The header's value, for the Node API and its socket."""
        return self._transport.authorization

    @property
    def ssl_context(self) -> ssl.SSLContext:
        """What it trusts, for other connections to the same server."""
        return self._transport.ssl_context

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Calls any route, such as `/metrics`, and returns its JSON.

        The options are httpx's (`params`, `json`, `content`, `headers`, `timeout`), and `repeatable`: whether the
        request may be sent again when its fate is unknown.
        """
        return self._transport.json(method, path, **options)

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """As `request`, but it returns the whole reply, which need not be JSON."""
        return self._transport.send(method, path, **options)

    def iterate(self, path: str, where: str | None = None, *, newest_first: bool = False) -> Iterator[dict[str, Any]]:
        """Every item of any list that has ids. Pages follow by id, so that inserts and deletions shift nothing."""
        return self._pages(path, where, newest_first=newest_first)

    def _named(self, path: str, noun: str, name: str, field: str = "name") -> dict[str, Any]:
        if found := next(self.iterate(path, equals(field, name)), None):
            return found
        raise NotFoundError(f"There is no {noun} named {name}.")

    def _create(self, path: str, body: object, key: str | None) -> Any:
        return self.request("POST", path, json=body, headers={"Idempotency-Key": key or str(uuid.uuid4())})

    def _pages(
        self,
        path: str,
        where: str | None,
        *,
        newest_first: bool = False,
        key: str = "id",
        size: int = PAGE,
        params: Mapping[str, Any] | None = None,
    ) -> Iterator[dict[str, Any]]:
        order, beyond = ("desc", "lt") if newest_first else ("asc", "gt")
        query = {"limit": size, "order_by": f"{key} {order}", "filter_exp": where or None, **(params or {})}
        while True:
            page = self.request("GET", path, params=query)
            yield from page
            if len(page) < size:
                return
            query["filter_exp"] = all_of(where, f"{key} {beyond} {page[-1][key]}")


def without_none(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
