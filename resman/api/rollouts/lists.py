"""Sends a listing: whole if it is one batch, and otherwise as fast as the caller reads it."""

from collections.abc import AsyncGenerator, Callable

from starlette.responses import Response

from jobs.rollouts.listing import Listing, Source, snapshot
from jobs.sql import Row
from resman.api.rollouts import rendering
from resman.api.rollouts.searches import Search
from resman.api.streaming.bridge import Stream
from resman.api.streaming.threads import DatabaseThreads


async def page(threads: DatabaseThreads, search: Search, source: Source[Row], render: Callable[[Row], str]) -> Response:
    def closing(total: int) -> str:
        return f'],"limit":{search.limit},"offset":{search.offset},"total":{total}}}'

    return await _send(threads, lambda: search.run(source), render, '{"items":[', closing)


async def array(threads: DatabaseThreads, find: Callable[[], Listing[Row]], render: Callable[[Row], str]) -> Response:
    return await _send(threads, find, render, "[", lambda _: "]")


async def _send(
    threads: DatabaseThreads,
    find: Callable[[], Listing[Row]],
    render: Callable[[Row], str],
    opening: str,
    closing: Callable[[int], str],
) -> Response:
    def next_items(listing: Listing[Row]) -> str:
        return ",".join(map(render, listing.next_batch()))

    def begin() -> tuple[Listing[Row], str]:
        with snapshot():
            listing = find()
            return listing, next_items(listing)

    async def chunks(listing: Listing[Row], items: str) -> AsyncGenerator[bytes, None]:
        yield f"{opening}{items}".encode()  # never empty, since it is of the moment that chose the rows
        while listing.has_more:
            if items := await threads.run(lambda: next_items(listing)):
                yield f",{items}".encode()
        yield closing(listing.total).encode()

    listing, items = await threads.run(begin)
    if listing.has_more:
        return Stream(chunks(listing, items), {"Content-Type": "application/json"})
    return rendering.reply(f"{opening}{items}{closing(listing.total)}")
