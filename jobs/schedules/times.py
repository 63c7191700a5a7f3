"""The times of a cron expression. cronsim follows Debian's cron, also when daylight saving begins and ends."""

import re
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

MAX_CRON_LENGTH = 500
NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
FORM = "A cron expression has a minute, an hour, a day of the month, a month and a day of the week, as in `0 2 * * *`"
MEANT = {  # by cronsim's refusal
    "Bad minute": "Minutes are 0 to 59, and a range goes upwards",
    "Bad hour": "Hours are 0 to 23, and a range goes upwards, so write 22-2 as 22-23,0-2",
    "Bad day-of-month": "Days are 1 to 31 or L, and one of them must exist in the months that you give",
    "Bad month": "Months are 1 to 12 or jan to dec, and a range goes upwards",
    "Bad day-of-week": "Days are 0 to 7 or three letters, and a range goes upwards, so write fri-mon as fri-sun,mon",
}
_UP_TO_SUNDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat)-sun\b", re.IGNORECASE)  # cronsim's `sun` is only 0


def next_after(cron: str, zone: str, moment: datetime) -> datetime:
    """Raises `ValueError` if there is none."""
    fields = _UP_TO_SUNDAY.sub(r"\1-7", NICKNAMES.get(cron.lower(), cron))
    times = (each.astimezone(UTC) for each in CronSim(fields, moment.astimezone(ZoneInfo(zone))))
    # In the second pass of a repeated hour, cronsim begins with that hour's first pass, which is over.
    if found := next((each for each in times if each > moment), None):
        return found
    raise ValueError("No date ever matches it")


def checked_cron(text: str) -> str:
    """cronsim would take a sixth field, for seconds."""
    cron = " ".join(text.split())
    if cron.lower() not in NICKNAMES and len(cron.split()) != 5:
        raise ValueError(f"{FORM}, or is a name such as @daily")
    for field, size, unit in zip(cron.split(), (60, 24), ("hour", "day"), strict=False):
        if any(int(step) > size for step in re.findall(r"/([0-9]+)", field)):
            raise ValueError(f"A step begins again in each {unit}, so {field} would fire every {unit}")
    try:
        next_after(cron, "UTC", datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"{error}. {MEANT.get(str(error), FORM)}") from None
    return cron


def checked_zone(name: str) -> str:
    zones = _zones()
    if found := zones.get(name.lower()):
        return found
    cities = [key for key in zones if key.rpartition("/")[2] == name.lower()]
    near = sorted(cities) or get_close_matches(name.lower(), zones, 1, cutoff=0.8)
    hint = f"Did you mean {zones[near[0]]}?" if near else "Give a name such as Europe/Berlin or UTC"
    raise ValueError(f"There is no such time zone. {hint}")


@cache
def _zones() -> dict[str, str]:
    """By their names in lower case. `localtime` would differ between machines."""
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
