"""Filters and orderings, applied to querysets."""

from collections.abc import Iterator
from typing import TypeVar

from django.db.models import OrderBy, QuerySet

from resman.api.odata.compiler import Compiler
from resman.api.odata.errors import FilterError
from resman.api.odata.fields import Resource
from resman.api.odata.limits import MAX_ORDER_KEYS
from resman.api.odata.operators import in_code_point_order
from resman.api.odata.syntax import NAME, Name, parse, tokenize
from resman.api.odata.terms import Kind, Sql

Rows = TypeVar("Rows", bound=QuerySet)

ORDER_SYNTAX = "order by fields, each with asc or desc if you like, as in: status, created_at desc"


def apply_filter(queryset: Rows, text: str | None, resource: Resource) -> Rows:
    """The rows for which `text` is true. A blank filter keeps them all."""
    if not text or text.isspace():
        return queryset
    return queryset.filter(Compiler(resource).condition(parse(text)).sql)


def apply_order(queryset: Rows, text: str | None, resource: Resource) -> Rows:
    """The rows in the order that `text` gives, and then by id, so that pages never overlap."""
    keys: list[OrderBy] = []
    for name, descending in _order_keys(text or ""):
        if len(keys) == MAX_ORDER_KEYS:
            raise FilterError(f"order by at most {MAX_ORDER_KEYS} fields", name.position)
        term = resource.term(name)
        if term.kind is Kind.OBJECT:
            raise FilterError(f"cannot order by an object; name a part, like {name.full_name()}/cpu", name.position)
        # OData puts null below every value. Saying so of a column that has none would only keep its index from use.
        nulls = {"nulls_last" if descending else "nulls_first": True} if term.nullable else {}
        keys.append(OrderBy(Sql(term.kind, in_code_point_order("{0}", term), term.sql), descending, **nulls))
    return queryset.order_by(*keys, "id")


def _order_keys(text: str) -> Iterator[tuple[Name, bool]]:
    tokens = tokenize(text)[::-1]
    while tokens:
        field = tokens.pop()
        if field.type != NAME:
            raise FilterError(ORDER_SYNTAX, field.index)
        direction = text[tokens[-1].index : tokens[-1].end].lower() if tokens else None
        if direction in ("asc", "desc"):
            tokens.pop()
        if tokens and ((separator := tokens.pop()).type != "," or not tokens):
            raise FilterError(ORDER_SYNTAX, separator.index)
        yield field.value, direction == "desc"
