"""The client's calls about the runner pools of rollout stores."""

from contextlib import suppress
from datetime import datetime
from typing import Any, TypedDict, Unpack

from resman.client.catalogue import CatalogueCalls
from resman.client.errors import NotFoundError
from resman.client.records import Record
from resman.client.stores import store_route


class Runner(Record):
    job_id: int
    pending: bool
    rollouts: int
    retiring: bool


class Pool(Record):
    owner: str
    queue_id: int
    application_id: int
    arguments: list[str]
    env: dict[str, str]
    minimum_runners: int
    maximum_runners: int
    rollouts_per_runner: int
    idle_seconds: int
    runners: list[Runner]
    error: str | None
    paused_until: datetime | None


class PoolFields(TypedDict, total=False):
    arguments: list[str]
    env: dict[str, str]
    minimum_runners: int
    maximum_runners: int
    rollouts_per_runner: int
    idle_seconds: int


class PoolCalls(CatalogueCalls):
    """A pool goes by the name of its store."""

    def pool(self, store: str) -> Pool:
        return Pool.model_validate(self.request("GET", _route(store)))

    def set_pool(
        self,
        store: str,
        *,
        queue: int | str | None = None,
        application: int | str | None = None,
        **fields: Unpack[PoolFields],
    ) -> Pool:
        """Creates it, or changes what is given. A new pool needs a queue, an application and `maximum_runners`."""
        body: dict[str, Any] = {}
        with suppress(NotFoundError):
            body = self.pool(store).model_dump(include={"queue_id", "application_id", *PoolFields.__annotations__})
        body |= fields
        if queue is not None:
            body["queue_id"] = self._queue_id(queue)
        if application is not None:
            body["application_id"] = self.application(application).id
        return Pool.model_validate(self.request("PUT", _route(store), json=body))

    def delete_pool(self, store: str) -> None:
        """Its runners finish the rollouts that they hold."""
        self.request("DELETE", _route(store))


def _route(store: str) -> str:
    return f"{store_route(store)}/pool"
