"""OTLP over HTTP. Traces become spans, and the other signals are not implemented."""

import asyncio
import gzip
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO
from typing import Any

from starlette.responses import Response

from jobs.errors import DomainError
from jobs.rollouts.spans import add_spans
from jobs.workspaces.files import TooLargeError
from resman.api.rollouts.bodies import MAX_BODY_BYTES
from resman.api.rollouts.committer import Committer
from resman.api.rollouts.errors import BadRequestError
from resman.api.rollouts.routing import Call, Needs, Operation

PROTOBUF = "application/x-protobuf"
OTHER_SIGNALS = ("/v1/metrics", "/v1/logs", "/v1/development/profiles")


class Otlp:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._decoder = ThreadPoolExecutor(1, thread_name_prefix="otlp")  # one, so that peaks of memory do not add up

    def operations(self) -> list[Operation]:
        others = [Operation("POST", path, Needs.READING, _not_implemented) for path in OTHER_SIGNALS]
        return [Operation("POST", "/v1/traces", Needs.WRITING, self._traces), *others]

    async def _traces(self, call: Call) -> Response:
        from resman.api.rollouts import otlp_spans  # protobuf takes memory that most installations never need

        def decode() -> tuple[bytes, list[dict[str, Any]], int]:
            body = _unpacked(call)
            return body, *otlp_spans.read(body)

        try:
            body, spans, unrouted = await asyncio.get_running_loop().run_in_executor(self._decoder, decode)
        except (BadRequestError, TooLargeError) as error:
            return _reply(call, otlp_spans.status(str(error)), 413 if isinstance(error, TooLargeError) else 400)
        outcomes = await self._committer.commit(replace(call, body=body), add_spans(spans)) if spans else []
        reasons = [otlp_spans.UNROUTED] * unrouted + [str(each) for each in outcomes if isinstance(each, DomainError)]
        return _reply(call, otlp_spans.response(reasons), 200)


async def _not_implemented(call: Call) -> Response:
    return Response(status_code=501)


def _unpacked(call: Call) -> bytes:
    headers = call.request.headers
    if _bare(headers.get("content-type", "")) != PROTOBUF:
        raise BadRequestError(f"The Content-Type must be {PROTOBUF}.")
    match _bare(headers.get("content-encoding", "")):
        case "" | "identity":
            return call.body
        case "gzip":
            return _gunzipped(call.body)
    raise BadRequestError("The only Content-Encoding is gzip.")


def _gunzipped(packed: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=BytesIO(packed)) as file:
            body = file.read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadRequestError(f"The body is not valid gzip: {error}.") from None
    if len(body) > MAX_BODY_BYTES:
        raise TooLargeError(f"Unpacked, the body is larger than {MAX_BODY_BYTES:,} bytes.")
    return body


def _reply(call: Call, message: bytes, status: int) -> Response:
    if "gzip" in map(_bare, call.request.headers.get("accept-encoding", "").split(",")):
        return Response(gzip.compress(message), status, {"Content-Encoding": "gzip"}, PROTOBUF)
    return Response(message, status, media_type=PROTOBUF)


def _bare(header: str) -> str:
    return header.partition(";")[0].strip().lower()
