"""Lays an attempt's spans out on one time axis, each below its parent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from resman.admin.console import charts, store_values

MAX_INDENT = 12
TICKS = 4


@dataclass(frozen=True, slots=True)
class Timing:
    pk: int
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_time: float | None
    end_time: float | None
    has_failed: bool = False

    @property
    def interval(self) -> tuple[float, float] | None:
        """A span with one time, or that ends before it starts, is an instant."""
        times = [each for each in (self.start_time, self.end_time) if each is not None and store_values.moment(each)]
        return (times[0], max(times)) if times else None


@dataclass(frozen=True, slots=True)
class Bar:
    pk: int
    name: str | None
    indent: int
    tone: str
    left: float | None = None  # percentages. A span without times has no bar
    width: float | None = None
    duration: str = ""


@dataclass(frozen=True, slots=True)
class Waterfall:
    bars: list[Bar]
    ticks: list[str]


def waterfall(spans: Sequence[Timing]) -> Waterfall:
    times = [time for span in spans for time in span.interval or ()]
    origin = min(times, default=0)
    extent = max(times, default=0) - origin
    bars = []
    for span, depth in _as_a_tree(spans):
        label = (span.pk, store_values.name(span.name), min(depth, MAX_INDENT), "bad" if span.has_failed else "busy")
        if (interval := span.interval) is None:
            bars.append(Bar(*label))
            continue
        start, end = interval
        left, width = (round(100 * part / extent, 2) if extent else 0 for part in (start - origin, end - start))
        bars.append(Bar(*label, left, width, duration(end - start)))
    return Waterfall(bars, [duration(extent * tick / TICKS) for tick in range(TICKS + 1)] if extent else [])


def duration(seconds: float) -> str:
    return f"{round(seconds * 1000, 1):g} ms" if seconds < 1 else charts.duration(seconds)


def _as_a_tree(spans: Sequence[Timing]) -> Iterator[tuple[Timing, int]]:
    """Each span once, with its depth. One whose parent is missing is a root, as is the earliest of a cycle."""
    in_time = sorted(spans, key=lambda span: (span.interval is None, (span.interval or (0, 0))[0]))
    known = {(span.trace_id, span.span_id) for span in spans}
    children: defaultdict[tuple[str, str | None], list[Timing]] = defaultdict(list)
    for span in in_time:
        children[span.trace_id, span.parent_id].append(span)
    roots = [span for span in in_time if (span.trace_id, span.parent_id) not in known]
    to_visit, shown = [(span, 0) for span in reversed([*roots, *in_time])], set()
    while to_visit:
        span, depth = to_visit.pop()
        if span.pk not in shown:
            shown.add(span.pk)
            yield span, depth
            to_visit += [(child, depth + 1) for child in reversed(children[span.trace_id, span.span_id])]
