"""Writing and reading a store's resources."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, RootModel
from starlette.responses import Response

from jobs.models import Resources
from jobs.rollouts import reading, resources
from resman.api.rollouts import lists, rendering
from resman.api.rollouts.committer import Committer
from resman.api.rollouts.routing import Call, Needs, Operation
from resman.api.rollouts.searches import ResourcesSearch
from resman.api.streaming.threads import DatabaseThreads


class Llm(BaseModel):
    resource_type: Literal["llm", "proxy_llm"]
    endpoint: str
    model: str
    api_key: str | None = None
    sampling_parameters: dict[str, Any] = {}


class PromptTemplate(BaseModel):
    resource_type: Literal["prompt_template"]
    template: str
    engine: Literal["jinja", "f-string", "poml"]


class NamedResources(RootModel[dict[str, Annotated[Llm | PromptTemplate, Field(discriminator="resource_type")]]]):
    pass


class StoreResources:
    def __init__(self, threads: DatabaseThreads, committer: Committer) -> None:
        self._threads = threads
        self._committer = committer

    def operations(self) -> list[Operation]:
        return [
            Operation("GET", "/v1/agl/resources", Needs.READING, self._list),
            Operation("GET", "/v1/agl/resources/latest", Needs.READING, self._latest),
            Operation("GET", "/v1/agl/resources/{resources_id}", Needs.READING, self._by_id),
            Operation("POST", "/v1/agl/resources", Needs.WRITING, self._write),
            Operation("POST", "/v1/agl/resources/{resources_id}", Needs.WRITING, self._write),
        ]

    async def _list(self, call: Call) -> Response:
        source = reading.resources(call.store_id)
        return await lists.page(self._threads, ResourcesSearch.read(call), source, partial(_render, call))

    async def _latest(self, call: Call) -> Response:
        return await self._one(call, partial(resources.latest, call.store_id))

    async def _by_id(self, call: Call) -> Response:
        return await self._one(call, partial(resources.find, call.store_id, call.path["resources_id"]))

    async def _one(self, call: Call, find: Callable[[], Resources | None]) -> Response:
        row = await self._threads.run(find)
        return rendering.reply(_render(call, row) if row else rendering.NULL)

    async def _write(self, call: Call) -> Response:
        # `model_dump` would refuse a lone surrogate in a key.
        named = {name: dict(resource) for name, resource in call.parse(NamedResources).root.items()}
        public_id = call.path.get("resources_id")
        row = await self._committer.commit(call, resources.write(public_id, named))
        return rendering.reply(_render(call, row), 201 if public_id is None else 200)


def _render(call: Call, row: Resources) -> str:
    """Runners need the API keys. Someone who only watches does not."""
    return rendering.resources(row, with_credentials=call.may_write)
