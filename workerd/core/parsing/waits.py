"""How long a task asks to wait: a duration, a time, or the value of a Retry-After header."""

import re
import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from workerd.core.parsing import values

_NEGATIVE = re.compile(r"\s*-[\d.]+\s*")
_HTTP_DATE = re.compile(r"\s*(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? .*(GMT|\d:\d\d \d{4})\s*")


def seconds_until(value: object) -> float:
    """0 for what has passed, as a deadline may have by a moment. Raises ValueError."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}"
    elif isinstance(value, datetime):
        value = value.isoformat()
    elif isinstance(value, bytes):  # as some HTTP clients give their headers
        value = value.decode("latin-1")
    if (isinstance(value, int | float) and value < 0) or _NEGATIVE.fullmatch(str(value)):
        return 0
    try:
        return values.duration(value)
    except ValueError:
        if not re.search(r"\d:\d\d|^\s*\d{10}(\.\d*)?\s*$", str(value)):  # nor is it a time
            raise
    return values.duration(max(_moment(str(value)) - time.time(), 0))


def _moment(text: str) -> float:
    if _HTTP_DATE.fullmatch(text):  # always in GMT, though the oldest form does not say so
        return parsedate_to_datetime(text).replace(tzinfo=UTC).timestamp()
    return values.timestamp(text)
