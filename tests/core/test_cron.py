import random
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from workerd.core import cron

CLOCK_CHANGES = [
    ("Europe/Berlin", "2027-03-28T01:00"),
    ("Europe/Berlin", "2027-10-31T01:00"),
    ("America/St_Johns", "2025-03-09T05:30"),  # half an hour off UTC
    ("America/St_Johns", "2025-11-02T04:30"),
    ("Australia/Lord_Howe", "2025-10-04T15:30"),  # changes by half an hour
    ("Australia/Lord_Howe", "2025-04-05T15:00"),
    ("Pacific/Chatham", "2025-09-27T14:00"),  # changes at a quarter to the hour
    ("Pacific/Chatham", "2025-04-05T14:00"),
    ("America/Santiago", "2024-09-08T04:00"),  # changes at midnight
    ("America/Santiago", "2024-04-07T03:00"),
    ("America/Nuuk", "2025-03-30T01:00"),  # the gap ends at midnight
    ("Antarctica/Troll", "2025-10-26T01:00"),  # changes by two hours
    ("Pacific/Apia", "2011-12-30T10:00"),  # a whole day is missing
]
SECONDS = {"0": [0], "20": [20], "*/20": [0, 20, 40]}
MINUTES = {
    "0": [0],
    "30": [30],
    "50": [50],
    "15,45": [15, 45],
    "5-55/25": [5, 30, 55],
    "*/20": [0, 20, 40],
}
HOURS = {
    **{str(hour): [hour] for hour in (0, 1, 2, 3, 23)},
    "1-3": [1, 2, 3],
    "*/2": range(0, 24, 2),
    "*": range(24),
    "0-23": range(24),
}
WEEKDAYS = {"*": range(7), "SAT": [5], "SUN": [6]}
STRIDE = 20


def utc(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def ticks(timetable, after, until):
    found = []
    while (after := timetable.next_after(after)) <= until:
        found.append(after)
    return found


@cache
def clock_readings(zone, start, end):
    """Each instant, what the clock shows, and the readings that it passes for the first time."""
    stride = timedelta(seconds=STRIDE)
    furthest = datetime.fromtimestamp(start, zone).replace(tzinfo=None)
    readings = []
    for instant in range(start + STRIDE, end + 1, STRIDE):
        wall = datetime.fromtimestamp(instant, zone).replace(tzinfo=None)
        passed = [furthest + stride * (n + 1) for n in range((wall - furthest) // stride)]
        furthest = max(furthest, wall)
        readings.append((instant, [wall], passed))
    return readings


def oracle(zone, start, end, second, minute, hour, weekday):
    interval_like = "*" in minute + hour or hour == "0-23"
    return [
        instant
        for instant, shown, passed in clock_readings(zone, start, end)
        for wall in (shown if interval_like else passed)
        if wall.minute in MINUTES[minute]
        and wall.hour in HOURS[hour]
        and wall.second in SECONDS[second]
        and wall.weekday() in WEEKDAYS[weekday]
    ]


@pytest.mark.parametrize(("name", "change"), CLOCK_CHANGES)
def test_ticks_around_a_clock_change_match_a_walk_along_the_clock(name, change):
    zone, change, rng = ZoneInfo(name), utc(change), random.Random(change)
    assert len({datetime.fromtimestamp(at, zone).utcoffset() for at in (change - 1, change)}) == 2
    start, end = change - 6 * 3600, change + 26 * 3600
    for hour in HOURS:
        for minute in MINUTES:
            second, weekday = rng.choice(list(SECONDS)), rng.choice(["*", *WEEKDAYS])
            expression = f"{second} {minute} {hour} * * {weekday}"
            if rng.random() < 0.5:
                expression = expression.removeprefix("0 ")
            timetable = cron.parse(expression, zone)
            expected = sorted(set(oracle(zone, start, end, second, minute, hour, weekday)))

            assert ticks(timetable, start, end) == expected, expression
            for after in (
                start,
                change - 1,
                change,
                *(change + rng.uniform(-8e3, 8e3) for _ in "123"),
            ):
                later = [tick for tick in expected if tick > after]
                until = rng.uniform(after, end)
                assert not later or timetable.next_after(after) == later[0], (expression, after)
                assert timetable.count(after, until) == sum(tick <= until for tick in later)


@pytest.mark.parametrize("expression", ["30 2 * * *", "0 30 2 * * *"])
def test_fixed_time_runs_once_on_each_day_of_a_year(expression):
    year = ticks(
        cron.parse(expression, ZoneInfo("Europe/Berlin")), utc("2027-01-01"), utc("2028-01-01")
    )
    assert len(year) == 365
    assert utc("2027-03-28T01:00") in year  # 03:00, right after the gap
    assert utc("2027-10-31T00:30") in year  # the first 02:30


@pytest.mark.parametrize(("name", "change"), CLOCK_CHANGES)
def test_interval_keeps_its_pace_through_a_clock_change(name, change):
    found = ticks(
        cron.parse("0 */5 * * * *", ZoneInfo(name)), utc(change) - 9000, utc(change) + 9000
    )
    assert {later - earlier for earlier, later in pairwise(found)} == {300}


def test_a_year_of_seconds_is_counted_exactly():
    timetable = cron.parse("* * * * * *", ZoneInfo("Australia/Lord_Howe"))
    assert timetable.count(utc("2027-01-01"), utc("2028-01-01")) == 365 * 86400


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("@daily", "0 0 * * *"),
        (" @Weekly ", "0 0 * * 7"),
        ("@annually", "0 0 1 1 *"),
        ("0\t9  * * Monday-friday", "0 9 * * 1-5"),
        ("0 9 * * sat-sun", "0 9 * * 0,6"),
        ("0 9 * * 5-0", "0 9 * * 0,5,6"),
        ("0 9 * * sun-sun", "0 9 * * 0"),
        ("0 0 9 ? march MON", "0 9 * 3 1"),
        ("09, 39 04 * * *", "9,39 4 * * *"),
        ("*/60 4 * * *", "0 4 * * *"),
    ],
)
def test_other_spellings_tick_like_the_plain_one(written, plain):
    span = utc("2027-02-20"), utc("2028-01-02")
    assert ticks(cron.parse(written, UTC), *span) == ticks(cron.parse(plain, UTC), *span) != []


def test_leap_day_is_found_years_ahead():
    assert cron.parse("0 0 29 2 *", UTC).next_after(utc("2097-01-01")) == utc("2104-02-29")


@pytest.mark.parametrize(
    ("day", "dates"),
    [
        ("14W", ["07-14", "08-13", "09-14", "10-14", "11-15"]),
        ("1w", ["05-03", "06-01", "07-01", "08-02"]),
        ("31W", ["07-30", "08-31", "10-29", "12-31"]),
    ],
)
def test_nearest_weekday_stays_in_its_month(day, dates):
    timetable = cron.parse(f"0 9 {day} * ?", UTC)
    expected = [utc(f"2027-{date}T09:00") for date in dates]
    after = expected[0] - 20 * 86400
    assert ticks(timetable, after, expected[-1]) == expected
    assert timetable.count(after, expected[-1]) == len(dates)
    assert "nearest weekday" in timetable.describe()


@pytest.mark.parametrize("text", ["0 9 30W 2 *", "0 9 14W * MON", "0 9 1,14W * *", "0 9 32W * *"])
def test_nearest_weekday_that_is_unclear_or_never_comes_is_refused(text):
    with pytest.raises(ValueError):
        cron.parse(text, UTC)
