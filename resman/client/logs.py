"""Reading a log over as many connections as it takes, with no byte lost or repeated."""

import json
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

import httpx

from resman.client.transport import Patience, Transport


def read_log(transport: Transport, job_id: int, query: dict[str, Any]) -> Iterator[bytes]:
    query = {**query, "format": "ndjson"}
    patience = Patience(transport.retry_seconds)
    while True:
        cause: Exception | str = "the log broke off"
        try:
            with transport.stream(f"/jobs/{job_id}/logs", params=query) as response:
                for piece in _pieces(response):
                    patience = Patience(transport.retry_seconds)
                    query |= {"position": piece["position"], "tail": None}
                    if data := b64decode(piece["data"]):
                        yield data
                    if piece["done"]:
                        return
        except httpx.RequestError as error:  # a silent job looks like a dead connection, and is treated as one
            cause = error
        patience.pause_or_raise(transport.unreachable(cause))


def _pieces(response: httpx.Response) -> Iterator[dict[str, Any]]:
    """Leaves out a last line that was cut short, which `iter_lines` would not."""
    rest = b""
    for block in response.iter_bytes():
        *lines, rest = (rest + block).split(b"\n")
        yield from map(json.loads, lines)
