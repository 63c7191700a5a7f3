"""Moving files between this machine and a workspace, a block at a time."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import httpx

from resman.client.errors import InvalidError
from resman.client.transport import Patience, Transport

BLOCK_BYTES = 1024 * 1024
TIMEOUT = httpx.Timeout(600, connect=10)  # the answer to an upload comes once a worker has copied it


class _Blocks:
    """Begins again each time that it is sent. A file that grows meanwhile is sent as long as it was."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        while block := self._file.read(min(BLOCK_BYTES, self.size - self._file.tell())):
            yield block
        if self._file.tell() < self.size:
            raise OSError(f"{self._file.name} shrank while it was being sent.")


def upload(transport: Transport, job_id: int, path: str, source: Path | bytes) -> None:
    route = _route(job_id, path)
    if isinstance(source, bytes):
        transport.send("PUT", route, content=source, timeout=TIMEOUT)
        return
    with source.open("rb") as file:
        if not file.seekable():  # a pipe can be read only once
            upload(transport, job_id, path, file.read())
            return
        blocks = _Blocks(file)
        transport.send("PUT", route, content=blocks, headers={"Content-Length": str(blocks.size)}, timeout=TIMEOUT)


def download(transport: Transport, job_id: int, path: str, target: Path) -> None:
    route = _route(job_id, path)
    if target.exists() and not target.is_file():  # such as /dev/null, which must not be replaced
        with target.open("wb") as file:
            _fetch(transport, route, file)
        return
    target = target.resolve()  # a link stays a link
    partial = target.with_name(f".resman-{uuid.uuid4().hex}")
    try:
        with partial.open("xb") as file:
            _fetch(transport, route, file)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _fetch(transport: Transport, route: str, file: BinaryIO) -> None:
    patience = Patience(transport.retry_seconds if file.seekable() else 0)
    while True:
        try:
            with transport.stream(route, timeout=TIMEOUT) as response:
                file.writelines(response.iter_bytes())
            return
        except httpx.RequestError as error:
            patience.pause_or_raise(transport.unreachable(error))
            file.seek(0)
            file.truncate()


def check_path(path: str) -> str:
    """In a URL, `..` would lead to another route, and in a listing out of the local folder."""
    if {"", ".", ".."} & set(path.split("/")):
        raise InvalidError(f"{path!r} is no path in a workspace: it must be relative, with no empty part, . or ..")
    return path


def _route(job_id: int, path: str) -> str:
    return f"/jobs/{job_id}/files/{quote(check_path(path), errors='surrogateescape')}"
