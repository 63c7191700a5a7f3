"""The geometry of meters and charts, in a square of 100 by 100 that the page stretches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

Words = Callable[[int], str]

NEARLY_FULL = 90
BAR_SHARE = 0.72  # of its slot
HEADROOM = 1.1


def duration(seconds: float) -> str:
    """In its two largest units."""
    if 0 < seconds < 9.95:
        return f"{seconds:.1f} s"
    whole = max(0, round(seconds))
    for size, unit, smaller, small_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")):
        if whole >= size:
            rest = whole % size // smaller
            return f"{whole // size} {unit}" + (f" {rest} {small_unit}" if rest else "")
    return f"{whole} s"


def size(count: int) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if count >= 1024**power:
            return f"{round(count / 1024**power, 1):g} {unit}"
    return f"{count} B"


@dataclass(frozen=True, slots=True)
class Meter:
    used: int
    limit: int | None
    words: Words = str

    @property
    def percent(self) -> float:
        return min(100, round(100 * self.used / self.limit, 1)) if self.limit else 0

    @property
    def tone(self) -> str:
        return "warn" if self.percent >= NEARLY_FULL else "busy"

    @property
    def used_text(self) -> str:
        return self.words(self.used)

    @property
    def limit_text(self) -> str:
        return "no limit" if self.limit is None else f"of {self.words(self.limit)}"


@dataclass(frozen=True, slots=True)
class Column:
    label: str
    parts: Sequence[tuple[str, float]]  # tone and value, from the bottom


@dataclass(frozen=True, slots=True)
class Bar:
    x: float
    y: float
    width: float
    height: float
    tone: str
    label: str


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    note: str
    y_labels: Sequence[str]  # from the top
    x_labels: Sequence[str]
    legend: Sequence[tuple[str, str]] = ()  # tone and meaning
    bars: Sequence[Bar] = field(default_factory=list)
    line: str = ""
    limit_y: float | None = None


def bar_chart(
    title: str,
    note: str,
    columns: Sequence[Column],
    x_labels: Sequence[str],
    legend: Sequence[tuple[str, str]],
    words: Words,
    units: Sequence[int] = (1,),
) -> Chart:
    """The axis ends at a round number of the largest of `units` that the highest column reaches."""
    highest = max(sum(value for _, value in column.parts) for column in columns)
    unit = max(each for each in units if each <= max(highest, 1))
    top = unit * _round_up(highest / unit)
    slot, bars = 100 / len(columns), []
    for index, column in enumerate(columns):
        x, y = round(slot * (index + (1 - BAR_SHARE) / 2), 2), 100.0
        for tone, value in column.parts:
            if value > 0:
                height = round(100 * value / top, 2)
                y = round(y - height, 2)
                bars.append(Bar(x, y, round(slot * BAR_SHARE, 2), height, tone, column.label))
    return Chart(title, note, _y_labels(top, words), x_labels, legend, bars)


def line_chart(title: str, points: Sequence[tuple[datetime, int]], limit: int | None, words: Words) -> Chart:
    peak = max(value for _, value in points)
    top = limit if limit and peak <= limit else max(2, math.ceil(peak * HEADROOM))
    first, span = points[0][0], points[-1][0] - points[0][0]
    places = [(100 * ((moment - first) / span), value) for moment, value in points if span]
    places = places or [(0, peak), (100, peak)]  # one sample makes a level line
    return Chart(
        title,
        f"peak {words(peak)}, " + (f"limit {words(limit)}" if limit else "no limit"),
        _y_labels(top, words),
        [f"{first + span * share:{'%m-%d %H:%M' if span.days else '%H:%M:%S'}}" for share in (0, 0.5, 1)],
        [("busy", "used"), ("bad", "limit")] if limit else (),
        line=" ".join(f"{x:.2f},{100 - 100 * value / top:.2f}" for x, value in places),
        limit_y=round(100 - 100 * limit / top, 2) if limit else None,
    )


def _y_labels(top: int, words: Words) -> list[str]:
    return [words(top), words(top // 2), "0"]


def _round_up(value: float) -> int:
    """To a round number whose half is whole."""
    step = max(2, 10 ** math.floor(math.log10(max(value, 1))))
    return max(1, math.ceil(value / step)) * step
