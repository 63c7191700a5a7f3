"""Serves stored outputs. No thread or database connection is held while a client is slow."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import ExitStack

from django.http import HttpRequest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from jobs import filesets, storage
from jobs.filesets import StoredEntry
from jobs.filesets.reading import Most
from jobs.outputs.reading import StoredOutputs
from plugins.workspaces import span
from resman.api.parsing import parse, parse_query
from resman.api.resources import files, outputs
from resman.api.resources.file_streams import PIECE_BYTES, FileStream, file_headers
from resman.api.resources.outputs import Outputs
from resman.api.sharing import callers
from resman.api.sharing.fair_semaphore import FairSemaphore
from resman.api.streaming.ranges import ByteRange
from resman.api.streaming.threads import DatabaseThreads

Source = Callable[[Most], Iterator[bytes]]


class OutputStreams:
    def __init__(self, threads: DatabaseThreads, whole_readers: FairSemaphore) -> None:
        self._threads, self._whole_readers = threads, whole_readers

    async def list(self, request: Request, asked: HttpRequest) -> Response:
        listing = await self._threads.run(
            lambda: outputs.list_outputs(Outputs.admit(asked, "list"), request.path_params["job_id"], asked)
        )
        return JSONResponse(listing.model_dump(mode="json"))

    async def serve_file(self, request: Request, asked: HttpRequest) -> Response:
        def find() -> StoredEntry:
            caller, query = Outputs.admit(asked, "retrieve"), parse_query(outputs.OutputQuery, asked)
            stored = outputs.open_outputs(caller, request.path_params["job_id"], query)
            return stored.file(parse(files.FilePath, {"path": request.path_params["path"]}, "path").path)

        entry, wanted = await self._threads.run(find), ByteRange.asked(asked)
        if isinstance(headers := file_headers(request, entry.size, wanted), Response):
            return headers
        start, count = span(entry.size, wanted.start, wanted.end) if wanted else (0, entry.size)
        return await self._stream(
            lambda most: filesets.read(entry, start, start + count, most=most), headers, 206 if wanted else 200
        )

    async def serve_archive(self, request: Request, asked: HttpRequest) -> Response:
        def find() -> tuple[StoredOutputs, str]:
            caller, query = Outputs.admit(asked, "archive"), parse_query(outputs.OutputPathQuery, asked)
            stored = outputs.open_outputs(caller, request.path_params["job_id"], query)
            stored.check_has(query.path)
            return stored, query.path

        stored, path = await self._threads.run(find)
        headers = files.archive_headers(path or f"job-{stored.job.pk}-outputs")
        if request.method == "HEAD":
            response = Response(headers=headers)
            del response.headers["Content-Length"]
            return response
        return await self._stream(lambda most: stored.archive(path, most), headers, 200)

    async def _stream(self, source: Source, headers: Mapping[str, str], status: int) -> Response:
        """The reply begins only with its first bytes, so that a failure before them has its own status."""
        caller, reads_whole = callers.current(), False
        blocks = source(lambda: storage.BLOB_BYTES if reads_whole else PIECE_BYTES)

        async def pieces(block: bytes | None) -> AsyncGenerator[bytes, None]:
            nonlocal reads_whole
            with ExitStack() as stack:
                while block is not None:
                    for start in range(0, len(block), PIECE_BYTES):
                        yield block[start : start + PIECE_BYTES]
                    if not reads_whole and (reads_whole := self._whole_readers.try_take(caller)):
                        stack.callback(self._whole_readers.give_back, caller)
                    del block
                    block = await self._threads.run(lambda: next(blocks, None))

        return FileStream(pieces(await self._threads.run(lambda: next(blocks, None))), headers, status)
