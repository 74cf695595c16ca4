"""Durations, sizes, times and other small values as people write them.

Each parser takes text or a JSON value, and raises ValueError with the fix.
"""

import math
import re

from workerd.core.errors import quoted

_SECONDS = {
    spelling: seconds
    for seconds, spellings in (
        (0.001, "ms msec millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for spelling in spellings.split()
}
_BYTES = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_CENTURY = 100 * 365 * 86400
_YEAR_5000 = 95_617_584_000


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return ""
    return str(value).strip().lower()[:100]


def _number(text: str) -> float | None:
    if re.fullmatch(rf"[+-]?{_NUMBER}(e[+-]?\d+)?", text) and math.isfinite(float(text)):
        return float(text)
    return None


def duration(value: object) -> float:
    """Seconds, from a number or text such as `250ms`, `5m` or `1h30m`."""
    text = _text(value)
    if text.startswith("-"):
        raise ValueError(f"{quoted(value)} is negative; a duration must be 0 or more")
    seconds = _number(text)
    if seconds is None:
        part = rf"({_NUMBER})\s*([a-z]+)\s*"
        parts = re.findall(part, text)
        if not parts or re.sub(part, "", text) or any(unit not in _SECONDS for _, unit in parts):
            raise ValueError(
                f"{quoted(value)} is not a duration; write seconds, or 250ms, 30s, 5m, 2h, 7d"
            )
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _CENTURY / 4:
        raise ValueError(f"{quoted(value)} is over 25 years; is it a time, not a duration?")
    return seconds


def positive_duration(value: object) -> float:
    if seconds := duration(value):
        return seconds
    raise ValueError("must be more than 0; leave it out for the default")


def size(value: object) -> int:
    """Bytes, from a number or text such as `512MB`. A kilobyte is 1,024 bytes."""
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])i?)?(?:b|bytes?)?", _text(value))
    if match and (number := int(float(match[1]) * _BYTES[match[2]])):
        return number
    raise ValueError(f"{quoted(value)} is not a size; write bytes, or 64KB, 512MB, 1GB")


def rate(value: object) -> float:
    """Starts a second, from `10/s`, `100/m` or `5/10s`."""
    count, _, period = _text(value).partition("/")
    period = period.strip()
    try:
        starts = _number(count.strip()) or 0
        if starts > 0:
            return starts / positive_duration(_SECONDS.get(period, period))
    except ValueError:
        pass
    raise ValueError(f"{quoted(value)} is not a rate; write 10/s, 100/m or 5/10s")


def integer(value: object) -> int:
    if type(value) is int and abs(value) < 2**31:
        return value
    number = _number(_text(value))
    if number is None or number != int(number) or abs(number) >= 2**31:
        raise ValueError(f"{quoted(value)} is not a whole number between -2^31 and 2^31")
    return int(number)


def count(value: object) -> int:
    if (number := integer(value)) < 0:
        raise ValueError(f"{quoted(value)} is negative; it must be 0 or more")
    return number


def positive(value: object) -> int:
    if (number := integer(value)) < 1:
        raise ValueError(f"{quoted(value)} is too small; it must be 1 or more")
    return number


def umask(value: object) -> int:
    if not re.fullmatch(r"0?[0-7]{1,3}", _text(value)):
        raise ValueError(f"{quoted(value)} is not a umask; write octal digits, such as 027")
    return int(_text(value), 8)


def niceness(value: object) -> int:
    if not 0 <= (number := integer(value)) <= 19:
        raise ValueError(f"{quoted(value)} is out of range; write 0 to 19, the lowest priority")
    return number


def boolean(value: object) -> bool:
    if value is True:
        return value
    text = str(value).strip().lower()
    if text in ("true", "yes", "on", "1"):
        return True
    if text in ("false", "no", "off", "0"):
        return False
    raise ValueError(f"{quoted(value)} is neither true nor false")


def timestamp(value: object) -> float:
    """Unix seconds, from a number or a date with a zone, as common languages print one."""
    if isinstance(value, dict) and value.keys() >= {"date", "timezone"}:  # PHP's DateTime
        value = f"{value['date']} {value['timezone']}"
    text = _text(value)
    seconds = _number(text)
    if seconds is None:
        from workerd.core.parsing.dates import read_date

        seconds = read_date(text, quoted(value))
    elif seconds > _YEAR_5000:
        raise ValueError(f"{quoted(value)} looks like milliseconds; give Unix seconds")
    elif seconds < _CENTURY / 4:
        raise ValueError(
            f"{quoted(value)} is too small for Unix seconds; "
            "for a time from now, use delay or expires_in"
        )
    if not 0 <= seconds <= _YEAR_5000:
        raise ValueError(f"{quoted(value)} is not between the years 1970 and 5000")
    return seconds


def address(value: object) -> str:
    """`host:port`, from that or a bare port, which means loopback; or `unix:PATH`."""
    text = str(value).strip()
    if text.startswith("unix:"):
        return text
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{quoted(value)} is not an address; write HOST:PORT, as 127.0.0.1:9939")
    return f"{host or '127.0.0.1'}:{port}"


def show_duration(seconds: float) -> str:
    if seconds < 0.9995:  # any more would round to 1000ms
        return f"{seconds * 1000:.3g}ms"
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    parts = [f"{n}{unit}" for n, unit in zip((day, hour, minute, second), "dhms", strict=True) if n]
    return "".join(parts[:2])


def show_rate(per_second: float) -> str:
    """In the shortest unit that has a whole number of starts, such as `1/h`."""
    for unit, seconds in (("s", 1), ("m", 60), ("h", 3600), ("d", 86400)):
        starts = round(per_second * seconds, 6)
        if starts >= 1 and starts == int(starts):
            return f"{int(starts)}/{unit}"
    return f"{per_second:.4g}/s" if per_second > 1 else f"1/{show_duration(1 / per_second)}"


def too_slow(timeout: float) -> str:
    return f"it did not end within its timeout of {show_duration(timeout)}"


def show_size(number: float) -> str:
    for unit in ("bytes", "KB", "MB"):
        if number < 1024:
            return f"{number:.4g} {unit}"
        number /= 1024
    return f"{number:.4g} GB"
