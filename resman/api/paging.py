"""Filtering, ordering and paging, the same on every list."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, cast

from django.db import OperationalError
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from pydantic import BaseModel, Field
from rest_framework.response import Response

from jobs.util.errors import Problem
from resman.api.errors import InvalidRequestError, Source
from resman.api.large_values import SmallValues
from resman.api.odata import FilterError, apply_filter, apply_order
from resman.api.odata.fields import Resource
from resman.api.odata.limits import MAX_SEARCH_SECONDS
from resman.api.parsing import DIGITS, Natural
from resman.api.rendering import JsonRenderer
from resman.postgresql.timeouts import ran_too_long, time_limit

MAX_LIMIT = 100
MAX_HISTORY_LIMIT = 10_000
TOTAL_HEADER = "X-Total-Count"

Render = Callable[[list[Any]], Iterable[object]]


class PageQuery(BaseModel):
    limit: Annotated[int, Field(ge=0, le=MAX_LIMIT), DIGITS] = Field(description="The most items to return.")
    offset: Natural = Field(0, description="How many items to skip.")
    filter_exp: str = Field("", description="An OData filter, such as `id gt 10`.")
    order_by: str = Field("", description="An OData ordering, such as `id desc`. By default, the oldest is first.")
    count: bool = Field(False, description=f"Put the number of all matches in the `{TOTAL_HEADER}` header.")


class HistoryQuery(PageQuery):
    """A job's attempts or events, which are usually wanted whole."""

    limit: Annotated[int, Field(ge=0, le=MAX_HISTORY_LIMIT), DIGITS] = Field(
        MAX_HISTORY_LIMIT, description="The most items to return."
    )


def reply_with_page(rows: QuerySet[Any], resource: Resource, query: PageQuery, render: Render) -> Response:
    """A page of large rows is streamed. It is never cut short, since clients take a short page for the last."""
    for name, apply in (("filter_exp", apply_filter), ("order_by", apply_order)):
        try:
            rows = apply(rows, getattr(query, name), resource)
        except FilterError as error:
            raise InvalidRequestError("query", [Problem((name,), str(error))]) from None
    small = SmallValues(rows)
    with searching("query"):
        page = list(small.rows[query.offset : query.offset + query.limit])
        cut_unasked = "limit" not in query.model_fields_set and len(page) == query.limit
        headers = {TOTAL_HEADER: str(rows.count())} if query.count or cut_unasked else {}

    def rendered(batch: list[Any]) -> list[object]:
        small.complete(batch)
        return list(render(batch))

    if len(batches := small.batches(page)) == 1:
        return Response(rendered(page), headers=headers)
    waiting = deque(batches)  # so that each batch, with its large values, is let go before the next is read
    return stream_array((rendered(waiting.popleft()) for _ in range(len(waiting))), headers)


def stream_array(batches: Iterable[list[Any]], headers: dict[str, str]) -> Response:
    """One JSON array of the items of all batches, of which there is at least one."""
    stream = StreamingHttpResponse(_array(batches), JsonRenderer.media_type, headers=headers)
    return cast(Response, stream)  # a view may return either


def _array(batches: Iterable[list[Any]]) -> Iterator[bytes]:
    opening = b"["
    for rendered in map(JsonRenderer().render, batches):
        yield opening + rendered[1:-1]
        opening = b","
    yield b"]"


@contextmanager
def searching(source: Source) -> Iterator[None]:
    """Bounds the run time of a user's filter."""
    try:
        with time_limit(MAX_SEARCH_SECONDS):
            yield
    except OperationalError as error:
        if not ran_too_long(error):
            raise
        message = "The search took too long. Narrow it, for example to a range of ids."
        raise InvalidRequestError(source, [Problem(("filter_exp",), message)]) from None
