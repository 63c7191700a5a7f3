"""The client's calls that manage rollout stores. Agent Lightning's own client reads and writes what they hold."""

from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

from resman.client.calls import Calls
from resman.client.errors import NotFoundError
from resman.client.records import Record


class Store(Record):
    id: int
    name: str
    owner: str | None
    path: str
    created_at: datetime


class StoreGrant(Record):
    id: int
    user: str | None
    group: str | None
    role: str


class StoreCalls(Calls):
    def stores(self, where: str | None = None) -> Iterator[Store]:
        return map(Store.model_validate, self.iterate("/stores", where))

    def store(self, name: str) -> Store:
        return Store.model_validate(self.request("GET", store_route(name)))

    def create_store(self, name: str) -> Store:
        return Store.model_validate(self.request("POST", "/stores", json={"name": name}))

    def delete_store(self, name: str) -> None:
        """With all that it holds."""
        self.request("DELETE", store_route(name))

    def store_url(self, name: str = "default") -> str:
        """For `LightningStoreClient`, which can send a token only as part of its URL. Keep it secret."""
        scheme, _, address = self.url.rstrip("/").partition("://")
        token = quote(self.authorization.partition(" ")[2], safe="")
        return f"{scheme}://token:{token}@{address}{self.store(name).path}"

    def store_grants(self, name: str) -> Iterator[StoreGrant]:
        return map(StoreGrant.model_validate, self.iterate(f"{store_route(name)}/grants"))

    def grant_store(self, name: str, role: str, *, user: str | None = None, group: str | None = None) -> StoreGrant:
        """The role is `viewer` or `writer`. It replaces the one that the user or group had."""
        route, body = f"{store_route(name)}/grants", {"role": role, "user": user, "group": group}
        return StoreGrant.model_validate(self.request("POST", route, json=body, repeatable=True))

    def revoke_store(self, name: str, *, user: str | None = None, group: str | None = None) -> None:
        found = next((each for each in self.store_grants(name) if (each.user, each.group) == (user, group)), None)
        if found is None:
            raise NotFoundError(f"Store {name} has no grant for {user or f'group {group}'}.")
        self.request("DELETE", f"{store_route(name)}/grants/{found.id}")


def store_route(name: str) -> str:
    if not name.strip(".") or "/" in name:  # it would name another route
        raise NotFoundError(f"There is no store {name!r}.")
    return f"/stores/{quote(name, safe='')}"
