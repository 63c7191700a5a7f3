"""Asked against used, added up from the daily accounts and the live attempts."""

from collections.abc import Sequence
from typing import Any

from django.db.models import F, Func, QuerySet, Sum, TextField, Value
from django.db.models.functions import Cast, TruncMonth, TruncWeek

from jobs.models import UsageEntry
from jobs.usage.accounting import TOTALS

MAX_GROUPINGS = 10
MAX_ROWS = 50_000
DECIMALS = 6
LABEL = "label:"
# The columns of each grouping. Names may be used again after a deletion, so ids stand beside them.
GROUPINGS: dict[str, dict[str, Any]] = {
    "owner": {"owner": F("owner__username")},
    "queue": {"queue": F("queue__name"), "queue_id": F("queue_id")},
    "application": {
        "application": F("application__name"),
        "application_version": F("application__version"),
        "application_id": F("application_id"),
    },
    "day": {"day": F("day")},
    "week": {"week": TruncWeek("day")},
    "month": {"month": TruncMonth("day")},
}
SUMS = (*TOTALS, "live_attempts")
FIGURES = (
    *(name for name in TOTALS if not name.startswith("comparable_")),
    *("cpu_efficiency", "memory_efficiency", "live_attempts"),
)


def group_columns(group_by: Sequence[str]) -> dict[str, Any]:
    """Raise ValueError for what is no grouping."""
    if len(group_by) > MAX_GROUPINGS:
        raise ValueError(f"at most {MAX_GROUPINGS} groupings are allowed")
    columns: dict[str, Any] = {}
    for name in group_by:
        if name in GROUPINGS:
            columns |= GROUPINGS[name]
        elif name.startswith(LABEL) and name != LABEL and name.isprintable():
            # Django's own key lookup would take a key of digits for a position in a list.
            key = Cast(Value(name.removeprefix(LABEL)), TextField())
            columns[name] = Func("labels", key, function="jsonb_extract_path_text", output_field=TextField())
        else:
            raise ValueError(f"{name!r} is none of {', '.join(GROUPINGS)} and {LABEL}KEY")
    return columns


def add_up(accounts: QuerySet[UsageEntry], group_by: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each group, in order, with its columns and `FIGURES`. One more than `MAX_ROWS` means too many."""
    columns = group_columns(group_by)
    aliases = {f"group_{number}": expression for number, expression in enumerate(columns.values())}
    sums = {f"total_{name}": Sum(name, default=0) for name in SUMS}
    if aliases:
        groups = list(accounts.values(**aliases).annotate(**sums).order_by(*aliases)[: MAX_ROWS + 1])
    else:
        groups = [accounts.aggregate(**sums)]
    return [
        {name: group[alias] for name, alias in zip(columns, aliases, strict=True)}
        | _figures({name: group[f"total_{name}"] for name in SUMS})
        for group in groups
    ]


def _figures(totals: dict[str, Any]) -> dict[str, float | None]:
    for resource in ("cpu", "memory"):
        asked, used = totals[f"comparable_{resource}_asked"], totals[f"comparable_{resource}_used"]
        totals[f"{resource}_efficiency"] = used / asked if asked else None
    if not totals["measured_hours"]:  # unknown, which is not the same as nothing
        totals["cpu_hours_used"] = totals["memory_gb_hours_used"] = None
    return {name: None if totals[name] is None else round(totals[name], DECIMALS) for name in FIGURES}
