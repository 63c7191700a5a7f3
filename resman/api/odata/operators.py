"""Comparison and arithmetic, by OData's rules of type and null."""

import json
from collections.abc import Sequence
from datetime import timedelta

from resman.api.odata.errors import FilterError, quote
from resman.api.odata.limits import MAX_DURATION_DAYS
from resman.api.odata.literals import DURATION_TOO_LONG, read_datetime
from resman.api.odata.syntax import Operator
from resman.api.odata.terms import Kind, Term, combine, constant, slots

ORDERINGS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# In `numeric`, which is exact and far wider than the columns. A divisor that turns out to be zero gives null.
ARITHMETIC = {
    "add": "{0}::numeric + {1}",
    "sub": "{0}::numeric - {1}",
    "mul": "{0}::numeric * {1}",
    "div": "div({0}::numeric, NULLIF({1}::numeric, 0))",
    "divby": "{0}::numeric / NULLIF({1}::numeric, 0)",
    "mod": "mod({0}::numeric, NULLIF({1}::numeric, 0))",
}
TIME_ARITHMETIC = {
    (Kind.DATETIME, "add", Kind.DURATION): Kind.DATETIME,
    (Kind.DATETIME, "sub", Kind.DURATION): Kind.DATETIME,
    (Kind.DATETIME, "sub", Kind.DATETIME): Kind.DURATION,
    (Kind.DURATION, "add", Kind.DURATION): Kind.DURATION,
    (Kind.DURATION, "sub", Kind.DURATION): Kind.DURATION,
}


def compare(operator: Operator, left: Term, right: Term) -> Term:
    """Where the result is nullable, null stands for false: see `never_null`."""
    left = _as_time_if_quoted(left, right, operator.position)
    right = _comparable(right, left, operator.position)
    if operator.name in ORDERINGS and {left.kind, right.kind} & {Kind.BOOLEAN, Kind.OBJECT}:
        raise FilterError(f"{operator.name} needs numbers, text or times", operator.position)
    if Kind.NULL in (left.kind, right.kind):
        if operator.name in ("lt", "gt"):
            return constant(Kind.BOOLEAN, False)
        form = "{0} IS NOT NULL" if operator.name == "ne" else "{0} IS NULL"
        return combine(Kind.BOOLEAN, form, [left if right.kind is Kind.NULL else right], nullable=False)
    if operator.name == "eq":
        return _equal(left, right)
    if operator.name == "ne":
        form = "{0} IS DISTINCT FROM {1}" if left.nullable or right.nullable else "{0} <> {1}"
        return combine(Kind.BOOLEAN, form, [left, right], nullable=False)
    form = f"{{0}} {ORDERINGS[operator.name]} {in_code_point_order('{1}', right)}"
    if operator.name in ("le", "ge") and left.nullable and right.nullable:
        form += " OR ({0} IS NULL AND {1} IS NULL)"
    return combine(Kind.BOOLEAN, form, [left, right])


def is_among(left: Term, items: Sequence[tuple[Term, int]]) -> Term:
    """`in`, given each item with its position. As with `compare`, null stands for false."""
    values = [_comparable(item, left, position) for item, position in items if item.kind is not Kind.NULL]
    if not values or left.kind is Kind.NULL:
        has_null = len(values) < len(items)
        return combine(Kind.BOOLEAN, "{0} IS NULL", [left], False) if has_null else constant(Kind.BOOLEAN, False)
    form = f"{{0}} IN ({slots(len(values), ', ', start=1)})"
    if len(values) < len(items):
        return combine(Kind.BOOLEAN, f"({form}) IS NOT FALSE", [left, *values], nullable=False)
    return combine(Kind.BOOLEAN, form, [left, *values])


def never_null(comparison: Term) -> Term:
    """OData's comparisons are true or false, where SQL's may be null."""
    return combine(Kind.BOOLEAN, "{0} IS TRUE", [comparison], nullable=False) if comparison.nullable else comparison


def in_code_point_order(slot: str, term: Term) -> str:
    """So that text has one order, whatever the database's locale."""
    return f'{slot} COLLATE "C"' if term.kind is Kind.TEXT else slot


def calculate(operator: Operator, left: Term, right: Term) -> Term:
    if left.kind.fits(Kind.DECIMAL) and right.kind.fits(Kind.DECIMAL):
        return _calculate_numbers(operator, left.as_kind(Kind.INTEGER), right.as_kind(Kind.INTEGER))
    if kind := TIME_ARITHMETIC.get((left.kind, operator.name, right.kind)):
        return _calculate_times(operator, kind, left, right)
    raise FilterError(f"{operator.name} does not apply to {left.kind.value} and {right.kind.value}", operator.position)


def negate(operator: Operator, operand: Term) -> Term:
    zero = constant(Kind.DURATION, timedelta()) if operand.kind is Kind.DURATION else constant(Kind.INTEGER, 0)
    if not operand.kind.fits(Kind.DECIMAL) and operand.kind is not Kind.DURATION:
        raise FilterError(f"a minus sign does not apply to {operand.kind.value}", operator.position)
    return calculate(Operator("sub", operator.position), zero, operand)


def _as_time_if_quoted(term: Term, other: Term, position: int) -> Term:
    """Many clients put times in quotes."""
    if other.kind is not Kind.DATETIME or not isinstance(term.value, str):
        return term
    try:
        return read_datetime(term.value)
    except ValueError as error:
        raise FilterError(f"{quote(term.value)} is not a date and time: {error}", position) from None


def _comparable(term: Term, other: Term, position: int) -> Term:
    term = _as_time_if_quoted(term, other, position)
    if not (term.kind.fits(other.kind) or other.kind.fits(term.kind)):
        raise FilterError(f"cannot compare {other.kind.value} with {term.kind.value}", position)
    return term


def _equal(left: Term, right: Term) -> Term:
    for label, wanted in ((left, right), (right, left)):
        if label.entry and wanted.value is not None:  # containment is what a GIN index can answer
            column, key = label.entry
            pair = constant(Kind.OBJECT, json.dumps({key: wanted.value}, ensure_ascii=False))
            return combine(Kind.BOOLEAN, "{0} @> {1}", [Term(Kind.OBJECT, column), pair])
    if left.nullable and right.nullable:
        return combine(Kind.BOOLEAN, "{0} IS NOT DISTINCT FROM {1}", [left, right], nullable=False)
    return combine(Kind.BOOLEAN, "{0} = {1}", [left, right])


def _calculate_numbers(operator: Operator, left: Term, right: Term) -> Term:
    whole = left.kind is Kind.INTEGER and right.kind is Kind.INTEGER and operator.name != "divby"
    name = "divby" if operator.name == "div" and not whole else operator.name
    divides = name in ("div", "divby", "mod")
    if divides and right.value == 0:
        raise FilterError("division by zero", operator.position)
    nullable = left.nullable or right.nullable or divides
    return combine(Kind.INTEGER if whole else Kind.DECIMAL, ARITHMETIC[name], [left, right], nullable)


def _calculate_times(operator: Operator, kind: Kind, left: Term, right: Term) -> Term:
    adds = operator.name == "add"
    if kind is Kind.DATETIME and right.value is None:  # else nothing would bound the result
        raise FilterError("only a fixed duration, like duration'PT1H', can move a time", operator.position)
    if left.value is None or right.value is None:
        return combine(kind, "{0} + {1}" if adds else "{0} - {1}", [left, right])
    try:
        value = left.value + right.value if adds else left.value - right.value
    except OverflowError:
        raise FilterError("the result is outside the years 1 to 9999", operator.position) from None
    if kind is Kind.DURATION and abs(value) > timedelta(days=MAX_DURATION_DAYS):
        raise FilterError(DURATION_TOO_LONG, operator.position)
    return constant(kind, value)
