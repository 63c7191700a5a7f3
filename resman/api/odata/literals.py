"""The values that can be written in a filter."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

from resman.api.odata.limits import MAX_DIGITS, MAX_DURATION_DAYS
from resman.api.odata.terms import Kind, Term, constant

STRING = r"'(?:[^']|'')*+'"
TIME = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
DATETIME = rf"\d{{4}}-\d\d-\d\d(?:T{TIME}(?:Z|[+-]\d\d:\d\d)?)?"
FLAGS = re.IGNORECASE | re.ASCII
DURATION_PARTS = re.compile(r"([+-]?)P(?=.)(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?", FLAGS)
DURATION_TOO_LONG = f"a duration is at most {MAX_DURATION_DAYS} days"


def unquote(text: str) -> str:
    return text[1:-1].replace("''", "'")


def read_text(text: str) -> Term:
    return constant(Kind.TEXT, unquote(text))


def read_number(text: str) -> Term:
    try:
        number = Decimal(text)
        fits = number.adjusted() < MAX_DIGITS and int(number.as_tuple().exponent) >= -MAX_DIGITS
    except ArithmeticError:
        fits = False
    if not fits:
        raise ValueError(f"a number has at most {MAX_DIGITS} digits on each side of the point")
    return constant(Kind.INTEGER, int(number)) if text.lstrip("+-").isdigit() else constant(Kind.DECIMAL, number)


def read_datetime(text: str) -> Term:
    if not re.fullmatch(DATETIME, text, FLAGS):
        raise ValueError("write a time like 2024-01-02T15:04:05Z")
    moment = datetime.fromisoformat(text.upper())
    try:
        return constant(Kind.DATETIME, moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC))
    except OverflowError:
        raise ValueError("in UTC it is outside the years 1 to 9999") from None


def read_time(text: str) -> Term:
    return constant(Kind.TIME, time.fromisoformat(text))


def read_duration(text: str) -> Term:
    parts = DURATION_PARTS.fullmatch(unquote(text[len("duration") :]))
    if not parts:
        raise ValueError("write days, hours, minutes and seconds, like duration'P1DT2H30M15S'")
    sign, *amounts = parts.groups("0")
    seconds = sum(Decimal(amount) * unit for amount, unit in zip(amounts, (86400, 3600, 60, 1), strict=True))
    if seconds > MAX_DURATION_DAYS * 86400:
        raise ValueError(DURATION_TOO_LONG)
    duration = timedelta(microseconds=int(seconds * 1_000_000))
    return constant(Kind.DURATION, -duration if sign == "-" else duration)


# The parser's name for the token, its spelling, and its reader, which raises ValueError. The first match wins.
LITERALS: list[tuple[str, re.Pattern[str], Callable[[str], Term]]] = [
    ("STRING", re.compile(STRING), read_text),
    ("DURATION", re.compile(f"duration{STRING}", FLAGS), read_duration),
    ("DATETIME", re.compile(DATETIME, FLAGS), read_datetime),
    ("TIME", re.compile(TIME, FLAGS), read_time),
    ("DECIMAL", re.compile(r"[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?", FLAGS), read_number),
    ("BOOLEAN", re.compile(r"(?:true|false)\b", FLAGS), lambda text: constant(Kind.BOOLEAN, text.lower() == "true")),
    ("NULL", re.compile(r"null\b", FLAGS), lambda text: constant(Kind.NULL, None)),
]
