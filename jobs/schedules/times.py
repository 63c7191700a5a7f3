"""The times of a cron expression. cronsim follows Debian's cron, also when daylight saving begins and ends."""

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


def next_after(cron: str, zone: str, moment: datetime) -> datetime:
    """Raises `ValueError` if there is none."""
    times = (each.astimezone(UTC) for each in CronSim(NICKNAMES.get(cron, cron), moment.astimezone(ZoneInfo(zone))))
    # In the second pass of a repeated hour, cronsim begins with that hour's first pass, which is over.
    if found := next((each for each in times if each > moment), None):
        return found
    raise ValueError("No date ever matches it")


def checked_cron(text: str) -> str:
    """cronsim would take a sixth field, for seconds."""
    cron = " ".join(text.split())
    if cron not in NICKNAMES and len(cron.split()) != 5:
        raise ValueError(FORM)
    try:
        next_after(cron, "UTC", datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"{error}. {FORM}") from None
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
