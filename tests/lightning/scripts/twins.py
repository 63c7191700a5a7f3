"""Makes each call to resman and to the original server, and words both answers so that they can be compared."""

import json
import logging
import re
import socket
import time
from bisect import bisect
from contextlib import asynccontextmanager

from agentlightning import InMemoryLightningStore, LightningStoreClient, LightningStoreServer
from aiohttp import ClientResponseError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from pydantic_core import to_jsonable_python

RANDOM_ID = re.compile(r"\b(ro-[0-9a-f]{12}|at-[0-9a-f]{8}|rs-[0-9a-f]{12})\b")
ALIAS = re.compile(r"\b(?:ro|at|rs)-n\d+\b")
LOOPBACK = "127.0.0.1"


class Side(LightningStoreClient):
    """The real client. Its caller knows each random id by an alias, such as ro-n3, which both sides share."""

    def __init__(self, url):
        super().__init__(url, retry_delays=(), health_retry_delays=())
        self._aliases, self._ids = {}, {}
        self._moments = [time.time()]
        self._refusal = None

    def real(self, text):
        return ALIAS.sub(lambda alias: self._ids[alias[0]], text)

    async def answer(self, call):
        """What the call returned, or {"refused": status}, even where the client would hide that."""
        self._refusal = None
        try:
            result = await call(self)
        except ClientResponseError as error:
            self._refusal = error.status
        if self._refusal:
            return {"refused": self._refusal}
        text = json.dumps(to_jsonable_python(result, serialize_unknown=False))
        return json.loads(RANDOM_ID.sub(self._alias, text), object_hook=self._without_clock)

    def next_step(self):
        self._moments.append(time.time())

    async def export(self, body, content_type="application/x-protobuf", encoding="identity"):
        """An OTLP request. Returns how many spans the server says that it rejected."""
        session = await self._get_session()
        headers = {"Content-Type": content_type, "Content-Encoding": encoding}
        async with session.post(self.otlp_traces_endpoint(), data=body, headers=headers) as response:
            response.raise_for_status()
            return ExportTraceServiceResponse.FromString(await response.read()).partial_success.rejected_spans

    async def _request_json(self, *arguments, **options):
        try:
            return await super()._request_json(*arguments, **options)
        except ClientResponseError as error:
            self._refusal = error.status
            raise

    def _alias(self, match):
        alias = self._aliases.setdefault(match[0], f"{match[0][:3]}n{len(self._aliases)}")
        self._ids[alias] = match[0]
        return alias

    def _without_clock(self, record):
        """A time that the server stamped becomes the step in which it did so. Callers send only older ones."""
        for key, value in record.items():
            if key.endswith("_time") and isinstance(value, float) and value >= self._moments[0]:
                record[key] = f"step {bisect(self._moments, value)}"
        return record


class Twins:
    def __init__(self, ours, original):
        self.sides = (ours, original)

    async def ask(self, call):
        return tuple([await side.answer(call) for side in self.sides])

    async def agree(self, call):
        ours, original = await self.ask(call)
        require_same(ours, original)
        return ours

    def next_step(self):
        for side in self.sides:
            side.next_step()


def require_same(ours, original, path="answer"):
    """As text, so that the order of keys counts, and 1.0 is not 1."""
    if json.dumps(ours) == json.dumps(original):
        return
    if isinstance(ours, dict) and isinstance(original, dict) and list(ours) == list(original):
        for key in ours:
            require_same(ours[key], original[key], f"{path}.{key}")
    if isinstance(ours, list) and isinstance(original, list) and len(ours) == len(original):
        for index, pair in enumerate(zip(ours, original, strict=True)):
            require_same(*pair, f"{path}[{index}]")
    raise AssertionError(f"{path} differs:\n  resman:   {json.dumps(ours)}\n  original: {json.dumps(original)}")


@asynccontextmanager
async def twins_of(url):
    """The original is told to look for overdue attempts at every call, rather than once in 10 s."""
    logging.disable()  # the original prints a page for each of its errors
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    store = InMemoryLightningStore(thread_safe=True, scan_debounce_seconds=0)
    server = LightningStoreServer(store, host=LOOPBACK, port=port, launch_mode="asyncio")
    await server.start()
    twins = Twins(Side(url), Side(f"http://{LOOPBACK}:{port}"))
    try:
        yield twins
    finally:
        for side in twins.sides:
            await side.close()
        await server.stop()
