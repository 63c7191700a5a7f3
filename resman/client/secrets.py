"""The client's calls about secrets. What a secret holds goes in, and never comes back."""

from collections.abc import Iterator
from datetime import datetime
from typing import TypedDict

from resman.client.accounts import AccountCalls
from resman.client.calls import without_none
from resman.client.errors import NotFoundError
from resman.client.filters import all_of, equals
from resman.client.records import Record


class Secret(Record):
    id: int
    name: str
    owner: str | None
    queue_id: int | None
    shared: bool
    server: str | None  # the registry, if the secret is a login
    updated_at: datetime


class RegistryLogin(TypedDict):
    server: str
    username: str
    password: str


class SecretCalls(AccountCalls):
    """A name alone means your own secret, even if you see others of that name."""

    def secrets(self, where: str | None = None) -> Iterator[Secret]:
        return map(Secret.model_validate, self.iterate("/secrets", where))

    def set_secret(
        self,
        name: str,
        value: str | None = None,
        *,
        registry: RegistryLogin | None = None,
        queue: int | str | None = None,
        shared: bool | None = None,
    ) -> Secret:
        """Creates it, or replaces what is given and keeps the rest."""
        queue_id = None if queue is None else self._queue_id(queue)
        body = without_none(name=name, value=value, registry=registry, queue_id=queue_id, shared=shared)
        if stored := self._find_secret(name, queue_id):
            return Secret.model_validate(self.request("PUT", f"/secrets/{stored.id}", json=body))
        return Secret.model_validate(self.request("POST", "/secrets", json=body))

    def secret(self, name: str, *, queue: int | str | None = None, owner: str | None = None) -> Secret:
        """Only an administrator sees another `owner`'s."""
        if found := self._find_secret(name, None if queue is None else self._queue_id(queue), owner):
            return found
        whose = f"Queue {queue} has" if queue is not None else f"{owner} has" if owner else "You have"
        raise NotFoundError(f"{whose} no secret named {name}.")

    def delete_secret(self, name: str, *, queue: int | str | None = None, owner: str | None = None) -> None:
        """Even if jobs name it."""
        self.request("DELETE", f"/secrets/{self.secret(name, queue=queue, owner=owner).id}")

    def _find_secret(self, name: str, queue_id: int | None, owner: str | None = None) -> Secret | None:
        whose = equals("owner", owner or self.me().username) if queue_id is None else f"queue_id eq {queue_id}"
        return next(self.secrets(all_of(equals("name", name), whose)), None)
