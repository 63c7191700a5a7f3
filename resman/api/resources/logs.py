"""A job's logs. `Logs` declares the operation, and `LogStreams` serves it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from typing import NoReturn

from django.http import HttpRequest
from drf_spectacular.utils import OpenApiResponse
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from starlette import requests, responses

from jobs import access, logs
from jobs.access import Ability
from jobs.storage import StorageAwayError
from jobs.util.errors import ConflictError
from resman.api.authentication import require_caller
from resman.api.errors import DATABASE_ERRORS
from resman.api.openapi import operation
from resman.api.parsing import parse_query
from resman.api.resources.jobs import find_job
from resman.api.resources.log_reader import LogQuery, LogReader
from resman.api.sharing import callers
from resman.api.sharing.fair_semaphore import FairSemaphore
from resman.api.streaming.bridge import Stream
from resman.api.streaming.permits import Permits
from resman.api.streaming.threads import DatabaseThreads
from resman.api.streaming.wakeups import Wakeups
from resman.api.views import ApiViewSet, AsyncOnlyError
from resman.api.warning_header import warning_header

HEADERS = {
    "Content-Type": "text/plain; charset=utf-8",
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",  # or nginx would hold lines back
}
# A slow reader keeps its page in memory, so only this many at once get a whole one, and the rest small ones.
WHOLE_READERS, USER_WHOLE_READERS = 16, 8


class Logs(ApiViewSet):
    abilities = {"retrieve": Ability.READ_JOBS}

    @operation(
        "jobs-get_job_logs",
        "Read or follow a replica's output",
        query=LogQuery,
        reply=OpenApiResponse({"type": "string"}, "Standard output and error, or one of them byte for byte."),
        media_type="text/plain",
        refusals=(403, 404, 409),
    )
    def retrieve(self, request: Request, job_id: str) -> NoReturn:
        raise AsyncOnlyError


class LogStreams:
    """Holds no thread and no database connection while it waits, for the job or for a slow client."""

    def __init__(self, threads: DatabaseThreads, wakeups: Wakeups) -> None:
        self._threads = threads
        self._wakeups = wakeups
        self._permits = Permits(threads)
        self._whole_readers = FairSemaphore(WHOLE_READERS, USER_WHOLE_READERS)

    async def serve(self, request: requests.Request, asked: HttpRequest) -> responses.Response:
        reader, first = await self._threads.run(lambda: _open(asked, request.path_params["job_id"]))
        if request.method == "HEAD":
            return responses.StreamingResponse([], headers=_headers(reader))
        rest = self._follow(reader, asked) if reader.follows else self._pieces(reader)
        return Stream(_whole_or_broken(reader, first, rest), _headers(reader))

    async def _pieces(self, reader: LogReader) -> AsyncGenerator[bytes, None]:
        # A program comes back for the rest, and is told then. Text has to break off, so as not to look whole.
        with suppress(StorageAwayError, *DATABASE_ERRORS) if reader.is_framed else nullcontext():
            while not reader.finished:
                async with aclosing(self._next_page(reader)) as pieces:
                    async for piece in pieces:
                        yield piece

    async def _next_page(self, reader: LogReader) -> AsyncGenerator[bytes, None]:
        """In pieces, so that it counts until the client has taken it: the server buffers whatever it is given."""
        caller = callers.current()
        is_whole = self._whole_readers.try_take(caller)
        try:
            page = await self._threads.run(partial(reader.read, logs.PAGE_BYTES if is_whole else logs.SMALL_PAGE_BYTES))
            for start in range(0, len(page), logs.CHUNK_BYTES):
                yield page[start : start + logs.CHUNK_BYTES]
        finally:
            if is_whole:
                self._whole_readers.give_back(caller)

    async def _follow(self, reader: LogReader, request: HttpRequest) -> AsyncGenerator[bytes, None]:
        with (
            self._wakeups.watch(reader.job_id) as waiter,
            self._permits.hold(request, reader.job_id, waiter.wake) as permit,
        ):
            while not reader.finished:
                try:
                    if permit.in_doubt:
                        await self._threads.run(
                            lambda: find_job(require_caller(request, Ability.READ_JOBS), str(reader.job_id))
                        )
                        permit.in_doubt = False
                    async with aclosing(self._next_page(reader)) as pieces:
                        async for piece in pieces:
                            yield piece
                except (APIException, ConflictError) as error:
                    if not reader.is_framed:  # a program comes back for the rest, and is refused then
                        yield f"\n[resman: {error}]\n".encode()
                    return
                except (StorageAwayError, *DATABASE_ERRORS):  # the job outlives an outage, and so does its stream
                    waiter.wake_at_next_poll()
                    await waiter.wait()
                    continue
                if not reader.is_behind and not reader.finished:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(reader.read_again_in):
                            await waiter.wait()


class UntoldGapError(Exception):
    """Breaks the reply off."""


async def _whole_or_broken(
    reader: LogReader, first: bytes, rest: AsyncGenerator[bytes, None]
) -> AsyncGenerator[bytes, None]:
    """The text of one stream has no place for a note, so it breaks off if more is missing than its header said."""
    told = set(_losses(reader))
    async with aclosing(rest):
        yield first
        del first
        async for piece in rest:
            yield piece
    if not reader.tells_of_gaps and not told.issuperset(reader.missing):
        raise UntoldGapError(f"output of job {reader.job_id} is missing: {logs.why_missing(reader.missing)}")


def _losses(reader: LogReader) -> list[str]:
    return list(dict.fromkeys([*reader.known_losses, *reader.missing]))


def _headers(reader: LogReader) -> dict[str, str]:
    optional = {
        "Content-Type": "application/x-ndjson" if reader.is_framed else "",
        "Warning": warning_header(reader.warnings),
        "Resman-Log-Missing": ", ".join(_losses(reader)),
    }
    return HEADERS | {name: value for name, value in optional.items() if value}


def _open(request: HttpRequest, job_id: str) -> tuple[LogReader, bytes]:
    """The first piece is read before the reply begins, so that a fault gets its status."""
    caller = Logs.admit(request, "retrieve")
    access.check_read_log(caller, job := find_job(caller, job_id))
    reader = LogReader(job, parse_query(LogQuery, request))
    try:
        return reader, reader.read(logs.SMALL_PAGE_BYTES)
    except StorageAwayError:
        if not reader.follows:
            raise
        return reader, b""
