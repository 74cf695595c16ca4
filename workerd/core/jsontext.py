"""JSON as text, with the standard library alone, for clients and workers."""

import json
from collections.abc import Iterator
from itertools import accumulate, chain

from workerd.core import long_numbers

_WINDOW = 1 << 18
_MOST_DECODED = 500_000
_STEPS = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")  # as signed bytes
_NO_STEPS = bytes(byte for byte in range(256) if byte not in b"[{]},")
_SCALARS = frozenset({str, int, float, bool, type(None)})
# Translations that are looked up when they are used: Django's, Babel's and Flask-Babel's.
_LAZY_TEXT = frozenset({"Promise", "LazyProxy", "LazyString", "_LazyString"})
_LAZY_PACKAGES = ("django.", "babel.", "flask_babel", "speaklater")


def is_lazy_text(value: object) -> bool:
    return any(
        base.__name__ in _LAZY_TEXT and base.__module__.startswith(_LAZY_PACKAGES)
        for base in type(value).__mro__
    )


def _lazy_text(value: object) -> str:
    if is_lazy_text(value):
        return str(value)
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_lazy_text
).encode


class Omitted:
    """Stands for the result of a job that has succeeded, if that cannot be kept."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def encode(value: object) -> str:
    """Compact JSON. Raises ValueError for whatever would not come back as it went in."""
    if value is None:
        return "null"
    if type(value) is int:
        return str(value)
    try:
        text = _encode(value)
        if long_numbers.are_in(value):
            text = encode_exactly(value)
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"text holds a lone surrogate, {error.object[error.start]!a}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except TypeError as error:
        raise ValueError(str(error)) from None
    return text


def encode_exactly(value: object) -> str:
    """Slow, and only for data that were read from JSON. A number may be past every float."""
    if type(value) is list:
        return "[" + ",".join(map(encode_exactly, value)) + "]"
    if type(value) is dict:
        pairs = (f"{_encode(key)}:{encode_exactly(each)}" for key, each in value.items())
        return "{" + ",".join(pairs) + "}"
    return value.text if type(value) is long_numbers.LongNumber else _encode(value)


def is_plain(value: object) -> bool:
    """Whether it is made only of JSON's own types, and of tuples, which JSON takes as lists."""
    try:
        return type(value) in _SCALARS or _holds_plain(value)
    except RecursionError:  # `encode` refuses it, and says why
        return True


def _holds_plain(value: object) -> bool:
    """Plain loops, since this runs on every submit and they are faster than `all`."""
    if type(value) is dict:
        for key, each in value.items():
            if type(key) is not str or not (type(each) in _SCALARS or _holds_plain(each)):
                return False
        return True
    if type(value) is list or type(value) is tuple:
        for each in value:  # noqa: SIM110
            if not (type(each) in _SCALARS or _holds_plain(each)):
                return False
        return True
    return False


def nested_deeper(text: str, limit: int) -> bool:
    """Whether valid JSON `text` has more than `limit` levels."""
    if len(text) <= 2 * limit or text.count("[") + text.count("{") <= limit:
        return False
    return max(accumulate(chain.from_iterable(_steps(text))), default=0) > limit


def has_more_values(text: str, levels: int, limit: int) -> bool:
    """Whether the outer `levels` of valid JSON `text` have more than `limit` values."""
    if text.count(",") < limit:
        return False
    depth = commas = 0
    for step in chain.from_iterable(_steps(text)):
        depth += step
        if not step and depth <= levels:
            commas += 1
            if commas >= limit:
                return True
    return False


def is_too_much_to_decode(text: str) -> bool:
    """Millions of small values would take the master hundreds of megabytes."""
    return text.count(",") + text.count("[") + text.count("{") > _MOST_DECODED


def _steps(text: str) -> Iterator[memoryview]:
    """1 for each bracket that opens, -1 for each that closes and 0 for each comma, outside strings.

    They come a window at a time, which saves memory.
    """
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    in_string = 0
    for start in range(0, len(unescaped), _WINDOW):
        pieces = unescaped[start : start + _WINDOW].split('"')
        outside = "".join(pieces[in_string::2]).encode()
        yield memoryview(outside.translate(_STEPS, _NO_STEPS)).cast("b")
        in_string = (in_string + len(pieces) - 1) % 2


def check_limits(text: str, size: int, nesting: int) -> bytes:
    """A result or checkpoint as bytes. Raises ValueError if it is past a limit."""
    data = text.encode()
    if len(data) > size:
        raise ValueError(f"it has {len(data):,} bytes, and limits.result allows {size:,}")
    if nested_deeper(text, nesting):
        raise ValueError(f"it is nested over {nesting} deep (limits.nesting)")
    return data
