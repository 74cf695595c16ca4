import math
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime
from random import Random

import pytest

from workerd.core.parsing import values

MOMENT = datetime.fromisoformat("2027-03-01T08:30:05Z").timestamp()
PARSERS = ("duration", "size", "rate", "integer", "boolean", "timestamp", "address")


@pytest.mark.parametrize(
    ("parser", "meaning", "spellings"),
    [
        ("duration", 90, [90, "90", " 90S ", "1.5m", "1m30s", "1 min 30 seconds", "90000ms", 9e1]),
        ("duration", 7 * 86400, ["7d", "1w", "168 hours", "7 Days"]),
        ("size", 512 << 20, [512 << 20, "512MB", "512 mb", "512MiB", "512M", "0.5GB"]),
        ("rate", 10, ["10/s", "10 / second", "600/m", "600/min", "50/5s", "36000/h"]),
        ("integer", -5, [-5, "-5", " -5 ", -5.0, "-5.0"]),
        ("boolean", True, [True, "true", "TRUE", "yes", "on", 1, "1"]),
        ("boolean", False, [False, "false", "No", "off", 0, "0"]),
        ("address", "127.0.0.1:80", [80, "80", ":80", "127.0.0.1:80"]),
    ],
)
def test_each_spelling_has_the_same_meaning(parser, meaning, spellings):
    assert [getattr(values, parser)(each) for each in spellings] == [meaning] * len(spellings)


@pytest.mark.parametrize(
    "written",
    [
        MOMENT,
        str(int(MOMENT)),
        "2027-03-01T08:30:05.000Z",  # JavaScript
        "Mon, 01 Mar 2027 08:30:05 GMT",
        "Mon Mar 01 2027 09:30:05 GMT+0100 (Central European Standard Time)",
        "2027-03-01T09:30:05+01:00",  # PHP
        "2027-03-01T09:30:05+0100",
        "Mon, 01 Mar 27 09:30:05 +0100",
        "Monday, 01-Mar-2027 09:30:05 CET",
        "2027-03-01 09:30:05 Europe/Berlin",
        {"date": "2027-03-01 09:30:05.000000", "timezone_type": 3, "timezone": "Europe/Berlin"},
        {"date": "2027-03-01 09:30:05.000000", "timezone_type": 1, "timezone": "+01:00"},
        {"date": "2027-03-01 08:30:05.000000", "timezone_type": 3, "timezone": "UTC"},
        "2027-03-01 08:30:05+00:00",  # Python
        "2027-03-01T09:30:05+01:00[Europe/Berlin]",  # Java, and JavaScript's Temporal
        "2027-03-01 09:30:05 +0100 CET",  # Go
        "Mon Mar  1 08:30:05 UTC 2027",  # date
        "Mon Mar  1 03:30:05 AM EST 2027",
        "Mon 01 Mar 2027 09:30:05 AM CET",
        "Mon Mar  1 11:30:05 +03 2027",
        "2027-03-01 03:30:05 EST",
        "2027-03-01T09:30:05,000000000+01:00",
        "2027/03/01 08:30:05 UTC",
        "2027-03-01t08:30:05z",
    ],
    ids=str,
)
def test_a_time_is_read_as_common_programs_print_it(written):
    assert values.timestamp(written) == MOMENT


def test_any_moment_in_any_zone_reads_back():
    random = Random(1)
    for _ in range(500):
        zone = timezone(timedelta(minutes=15 * random.randint(-48, 56)))
        moment = datetime.fromtimestamp(random.randint(10**9, 4 * 10**9), zone)
        forms = ("%a %b %d %Y %H:%M:%S GMT%z", "%a %b %e %I:%M:%S %p %z %Y", "%F %T %z")
        for text in (moment.isoformat(), format_datetime(moment), *map(moment.strftime, forms)):
            assert values.timestamp(text) == moment.timestamp(), text


@pytest.mark.parametrize(
    ("parser", "cause", "spellings"),
    [
        ("duration", "negative", [-1, "-5m"]),
        ("duration", "not a duration", ["", "5x", "1:30", "1,5h", True, [], "inf", "1h30", "5mo"]),
        ("duration", "over 25 years", [MOMENT]),
        ("size", "not a size", ["0", "-1", "MB", "5 XB", "1,5GB", "0.1"]),
        ("rate", "not a rate", ["10", "0/s", "10/0s", "/s", "10/x"]),
        ("integer", "whole number", [1.5, "high", True, 2**31, "1,000"]),
        ("timestamp", "milliseconds", [MOMENT * 1000, str(int(MOMENT * 1000))]),
        ("timestamp", "use delay", [30, 20270301]),
        (
            "timestamp",
            "no time zone",
            ["2027-03-01", "2027-03-01T09:30", "Mon Mar  1 09:30:05 2027"],
        ),
        ("timestamp", "ambiguous", ["Mon Mar  1 09:30:05 IST 2027", "2027-03-01 09:30:05 CST"]),
        (
            "timestamp",
            "clocks change",
            ["2027-10-31 02:30 Europe/Berlin", "2027-03-28 02:30 Europe/Berlin"],
        ),
        (
            "timestamp",
            "not a time",
            ["tomorrow", "01/02/2027 09:30 UTC", "2027-02-30T00:00Z", True],
        ),
        ("timestamp", "not a time", ["01-02-2027 09:30 UTC", "2027-03-01 09:30 Europe/Atlantis"]),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(parser, cause, spellings):
    for each in spellings:
        with pytest.raises(ValueError, match=cause):
            getattr(values, parser)(each)


def test_any_text_gives_a_finite_value_or_a_short_printable_refusal():
    random = Random(2)
    parts = [*"0123456789 .-+:/,eTZ\0\n²٣", "2027", "Mar", "ms", "GMT", "9" * 40, "1e308", "PM"]
    for _ in range(3000):
        text = "".join(random.choices(parts, k=random.randint(0, 9)))
        for parser in PARSERS:
            try:
                value = getattr(values, parser)(text)
            except ValueError as error:
                assert str(error).isprintable() and str(error).startswith('"'), (parser, text)
            else:
                assert isinstance(value, str) or math.isfinite(value), (parser, text)


def test_a_duration_or_size_that_is_shown_reads_back_nearly_the_same():
    random = Random(3)
    for _ in range(1000):
        seconds, size = 10 ** random.uniform(-3, 7), int(10 ** random.uniform(0, 12))
        assert values.duration(values.show_duration(seconds)) == pytest.approx(seconds, rel=0.05)
        assert values.size(values.show_size(size)) == pytest.approx(size, rel=0.01)


def test_a_duration_just_under_a_second_is_shown_without_an_exponent():
    assert values.show_duration(0.9997) == "1s"


@pytest.mark.parametrize("written", ["1/h", "10/s", "90/m", "7/d", "1/7m"])
def test_a_rate_is_shown_as_a_catalog_would_say_it(written):
    assert values.show_rate(values.rate(written)) == written
