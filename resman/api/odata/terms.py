"""Typed pieces of SQL: what every part of a filter compiles to."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from string import Formatter
from typing import Any

from django.db import models
from django.db.models.expressions import Combinable, RawSQL


class Kind(Enum):
    """OData's types, each with the words for it in a message. A date is the time of its midnight in UTC."""

    BOOLEAN = "true or false"
    INTEGER = "a whole number"
    DECIMAL = "a number"
    TEXT = "text"
    DATETIME = "a date and time"
    TIME = "a time of day"
    DURATION = "a duration"
    OBJECT = "an object"
    NULL = "null"

    def fits(self, wanted: "Kind") -> bool:
        return self in (wanted, Kind.NULL) or (self, wanted) == (Kind.INTEGER, Kind.DECIMAL)


SQL_TYPES = {
    Kind.BOOLEAN: "boolean",
    Kind.INTEGER: "numeric",
    Kind.DECIMAL: "numeric",
    Kind.TEXT: "text",
    Kind.DATETIME: "timestamptz",
    Kind.TIME: "time",
    Kind.DURATION: "interval",
    Kind.OBJECT: "jsonb",
    Kind.NULL: "boolean",
}


class Sql(models.Func):
    """One of our own templates, such as `{0} = {1}`, around expressions. Users' values are only ever parameters."""

    def __init__(self, kind: Kind, form: str, *operands: Combinable) -> None:
        super().__init__(*operands, output_field=models.BooleanField() if kind is Kind.BOOLEAN else models.Field())
        self.form = form

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, list[Any]]:
        operands = [compiler.compile(operand) for operand in self.get_source_expressions()]
        used = [int(index) for _, index, _, _ in Formatter().parse(self.form) if index]
        sql = self.form.format(*(sql for sql, _ in operands))
        return f"({sql})", [parameter for index in used for parameter in operands[index][1]]


@dataclass(frozen=True, slots=True)
class Term:
    kind: Kind
    sql: Combinable
    nullable: bool = False
    value: Any = None  # of a constant
    entry: tuple[Combinable, str] | None = None  # the JSON column and the key, where this is a label

    def as_kind(self, kind: Kind) -> "Term":
        """Give a bare null the type that its place calls for."""
        return constant(kind, None) if self.kind is Kind.NULL else self


def constant(kind: Kind, value: Any) -> Term:
    # PostgreSQL picks a whole number's type itself, which keeps the index of an integer column usable.
    placeholder = "%s" if kind is Kind.INTEGER and value is not None else f"%s::{SQL_TYPES[kind]}"
    field: models.Field = models.BooleanField() if kind is Kind.BOOLEAN else models.Field()
    return Term(kind, RawSQL(placeholder, [value], output_field=field), nullable=value is None, value=value)


def combine(kind: Kind, form: str, operands: Sequence[Term], nullable: bool | None = None) -> Term:
    """Unless told otherwise, the result may be null where any operand may."""
    if nullable is None:
        nullable = any(operand.nullable for operand in operands)
    return Term(kind, Sql(kind, form, *(operand.sql for operand in operands)), nullable)


def slots(count: int, separator: str, start: int = 0) -> str:
    return separator.join(f"{{{index}}}" for index in range(start, start + count))
