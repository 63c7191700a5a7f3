from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from jobs.schedules.times import checked_cron, checked_zone, next_after

BERLIN = "Europe/Berlin"


def times(cron, start, count, zone=BERLIN):
    moment, found = datetime.fromisoformat(start), []
    for _ in range(count):
        moment = next_after(cron, zone, moment)
        found.append(f"{moment.astimezone(ZoneInfo(zone)):%d %H:%M%z}"[:-2])
    return found


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        # Berlin skips from 02:00 to 03:00 on 28 March 2027,
        ("0 2 * * *", "2027-03-27T00:00+01", ["27 02:00+01", "28 03:00+02", "29 02:00+02"]),
        ("0,30 2,3 * * *", "2027-03-28T00:00+01", ["28 03:00+02", "28 03:30+02", "29 02:00+02"]),
        ("30 * * * *", "2027-03-28T01:00+01", ["28 01:30+01", "28 03:30+02"]),
        # and has the hour from 02:00 twice on 31 October.
        ("30 2 * * *", "2027-10-30T00:00+02", ["30 02:30+02", "31 02:30+02", "01 02:30+01"]),
        ("30 2 * * *", "2027-10-31T02:10+01", ["01 02:30+01"]),
        ("@hourly", "2027-10-31T01:10+02", ["31 02:00+02", "31 02:00+01", "31 03:00+01"]),
    ],
)
def test_the_changes_of_daylight_saving(cron, start, expected):
    assert times(cron, start, len(expected)) == expected


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 0 * * Sat-SUN", [2, 3, 9]),
        ("0 0 * * 7", [3, 10, 17]),
        ("0 0 * * sun-mon", [3, 4, 10]),
        ("@Daily", [2, 3, 4]),
    ],
)
def test_forms_that_users_type(cron, days):
    assert times(checked_cron(cron), "2027-01-01T12:00Z", 3) == [f"{day:02} 00:00+01" for day in days]


@pytest.mark.parametrize("zone", [BERLIN, "America/New_York", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["0 0 * * *", "30 1 * * *", "15 2 * * *", "30 23 * * *"])
def test_a_daily_time_comes_once_on_each_day_of_a_year_however_late_it_fires(zone, cron):
    moment, days = datetime(2027, 1, 1, tzinfo=UTC), []
    for _ in range(365):
        moment = next_after(cron, zone, moment + timedelta(minutes=45))
        days.append(moment.astimezone(ZoneInfo(zone)).toordinal())
    assert days == list(range(days[0], days[0] + 365))


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        *((each, "has a minute") for each in ("", "0 2 * *", "0 0 2 * * *", "@reboot")),
        ("0 24 * * *", "Bad hour"),
        ("*/0 * * * *", "Bad minute"),
        ("0 0 30 2 *", "must exist in the months"),
        ("0 22-2 * * *", "22-23,0-2"),
        ("*/90 * * * *", "would fire every hour"),
        ("0 */48 * * *", "would fire every day"),
        ("0 0 */31 2 MON#5", "No date"),
    ],
)
def test_a_bad_expression_is_refused(cron, words):
    with pytest.raises(ValueError, match=words):
        checked_cron(cron)


@pytest.mark.parametrize(
    ("name", "words"), [("Berlin", BERLIN), ("Europe/Berln", BERLIN), ("localtime", "such as"), ("../x", "such as")]
)
def test_a_bad_zone_is_refused(name, words):
    with pytest.raises(ValueError, match=words):
        checked_zone(name)
