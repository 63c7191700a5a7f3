"""OData's built-in functions. Each gives null where an argument is null."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.utils import timezone

from resman.api.odata import patterns
from resman.api.odata.errors import FilterError, quote
from resman.api.odata.syntax import Name
from resman.api.odata.terms import Kind, Term, combine, constant

BOOLEAN, INTEGER, DECIMAL, TEXT, DATETIME = Kind.BOOLEAN, Kind.INTEGER, Kind.DECIMAL, Kind.TEXT, Kind.DATETIME
IN_UTC = "({0} AT TIME ZONE 'UTC')"


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    takes: tuple[Kind, ...]
    gives: Kind
    form: str


def _offset(slot: str) -> str:
    """Held within what `substr` accepts. LEAST and GREATEST would lose a null."""
    return f"numeric_larger(numeric_smaller({slot}, 1e9), 0)::integer"


FUNCTIONS = [
    Function("contains", (TEXT, TEXT), BOOLEAN, "strpos({0}, {1}) > 0"),
    Function("startswith", (TEXT, TEXT), BOOLEAN, "starts_with({0}, {1})"),
    Function("endswith", (TEXT, TEXT), BOOLEAN, "starts_with(reverse({0}), reverse({1}))"),
    Function("matchesPattern", (TEXT, TEXT), BOOLEAN, "{0} ~ {1}"),
    Function("length", (TEXT,), INTEGER, "length({0})"),
    Function("indexof", (TEXT, TEXT), INTEGER, "strpos({0}, {1}) - 1"),
    Function("substring", (TEXT, INTEGER), TEXT, f"substr({{0}}, {_offset('{1}')} + 1)"),
    Function("substring", (TEXT, INTEGER, INTEGER), TEXT, f"substr({{0}}, {_offset('{1}')} + 1, {_offset('{2}')})"),
    Function("concat", (TEXT, TEXT), TEXT, "{0} || {1}"),
    Function("tolower", (TEXT,), TEXT, "lower({0})"),
    Function("toupper", (TEXT,), TEXT, "upper({0})"),
    Function("trim", (TEXT,), TEXT, r"btrim({0}, E' \t\r\n')"),
    *(
        Function(part, (DATETIME,), INTEGER, f"floor(extract({part} FROM {IN_UTC}))::integer")
        for part in ("year", "month", "day", "hour", "minute", "second")
    ),
    Function("date", (DATETIME,), DATETIME, "date_trunc('day', {0}, 'UTC')"),
    Function("time", (DATETIME,), Kind.TIME, f"{IN_UTC}::time"),
    Function("totalseconds", (Kind.DURATION,), DECIMAL, "extract(epoch FROM {0})::numeric"),
    Function("now", (), DATETIME, ""),
    Function("round", (DECIMAL,), DECIMAL, "round({0}::numeric)"),
    Function("floor", (DECIMAL,), DECIMAL, "floor({0}::numeric)"),
    Function("ceiling", (DECIMAL,), DECIMAL, "ceil({0}::numeric)"),
]


def find(name: Name, argument_count: int) -> Function:
    named = [function for function in FUNCTIONS if function.name.lower() == name.full_name().lower()]
    if not named:
        known = ", ".join(dict.fromkeys(function.name for function in FUNCTIONS))
        raise FilterError(f"there is no function {quote(name.full_name())}; there are {known}", name.position)
    for function in named:
        if len(function.takes) == argument_count:
            return function
    counts = " or ".join(str(len(function.takes)) for function in named)
    noun = "argument" if counts == "1" else "arguments"
    raise FilterError(f"{named[0].name} takes {counts} {noun}, not {argument_count}", name.position)


def call(function: Function, arguments: Sequence[tuple[Term, int]]) -> Term:
    """Apply it, given each argument with its position."""
    terms = []
    for wanted, (term, position) in zip(function.takes, arguments, strict=True):
        if not term.kind.fits(wanted):
            raise FilterError(f"{function.name} needs {wanted.value} here, not {term.kind.value}", position)
        terms.append(term.as_kind(wanted))
    if function.name == "now":
        return constant(DATETIME, timezone.now())
    if function.name == "matchesPattern":
        terms[1] = _pattern(*arguments[1])
    return combine(function.gives, function.form, terms)


def _pattern(term: Term, position: int) -> Term:
    if term.value is None:
        raise FilterError("the pattern must be text in quotes", position)
    try:
        return constant(TEXT, patterns.translate(term.value))
    except ValueError as error:
        raise FilterError(f"the pattern {quote(term.value)} is not valid: {error}", position) from None
