import time
from datetime import UTC, datetime, timedelta

import pytest

from workerd.core.parsing.waits import seconds_until

NOW = datetime(2031, 5, 6, 7, 8, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (1.5, 1.5),
        (" 120 ", 120),
        (b"120", 120),
        ("1h30m", 5400),
        (timedelta(minutes=1), 60),
        (NOW + timedelta(hours=1), 3600),
        (NOW.timestamp() + 5, 5),
        (str(int(NOW.timestamp()) + 5), 5),
        ("2031-05-06T09:08:19+02:00", 10),
        ("Tue, 06 May 2031 07:09:09 GMT", 60),
        ("Tuesday, 06-May-31 07:09:09 GMT", 60),
        ("Tue May  6 07:09:09 2031", 60),
        *((past, 0) for past in (-3, "-1", timedelta(days=-1), "Wed, 21 Oct 2015 07:28:00 GMT")),
    ],
)
def test_a_wait_is_a_duration_a_time_or_a_retry_after_header(monkeypatch, value, seconds):
    monkeypatch.setattr(time, "time", NOW.timestamp)
    assert seconds_until(value) == seconds


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("5 mnutes", "is not a duration"),
        (True, "is not a duration"),
        (datetime(2031, 5, 6), "has no time zone"),
        ("Tue, 06 May 2999 07:09:09 GMT", "over 25 years"),
    ],
)
def test_any_other_wait_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        seconds_until(value)
