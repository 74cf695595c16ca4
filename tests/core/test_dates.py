from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import pytest

from workerd.core.parsing.values import timestamp


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S %Z", "%a %b %d %H:%M:%S %Z %Y"])
def test_a_time_printed_in_any_zone_of_tzdata_is_read_right_or_refused(form):
    printed = {}
    for zone in map(ZoneInfo, available_timezones()):
        for year in range(1973, 2040):
            for month in (1, 6):
                moment = datetime(year, month, 15, 12, tzinfo=UTC).astimezone(zone)
                printed[moment.strftime(form), moment.timestamp()] = zone
    read = set()
    for (text, seconds), zone in printed.items():
        with suppress(ValueError):
            assert timestamp(text) == seconds, (text, zone)
            read.add(zone.key)
    assert len(read) > 50


@pytest.mark.parametrize("name", ["PST", "CDT", "CST", "IST", "BST"])
def test_a_name_with_several_meanings_is_refused_unless_an_offset_settles_it(name):
    with pytest.raises(ValueError, match="ambiguous"):
        timestamp(f"Tue, 02 Mar 2027 08:00:00 {name}")
    assert timestamp(f"2027-03-02 08:00:00 +0800 {name}") == timestamp("2027-03-02T00:00:00Z")


@pytest.mark.parametrize(
    "text",
    [
        "2 Mar 2027 19:00 GMT+1",
        "2 Mar 2027 23:30 UTC+5:30",
        "2027-03-02 7:00 PM Europe/Berlin",
        "2027-03-02 01:00:00 pm EST",
        "2027-03-03 03:00 KST",
    ],
)
def test_short_offsets_and_twelve_hour_clocks_keep_their_meaning(text):
    assert timestamp(text) == timestamp("2027-03-02T18:00:00Z")
