"""JSON as text, with the standard library alone, for clients and workers."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate

_WINDOW = 1 << 18
_NOT_BRACKETS = re.compile(r"[^\[\]{}]+")
_NOT_BRACKETS_OR_COMMAS = re.compile(r"[^\[\]{},]+")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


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
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"text holds a lone surrogate, {error.object[error.start]!a}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except TypeError as error:
        raise ValueError(str(error)) from None
    return text


def nested_deeper(text: str, limit: int) -> bool:
    """Whether valid JSON `text` has more than `limit` levels."""
    if len(text) <= 2 * limit or text.count("[") + text.count("{") <= limit:
        return False
    depths = accumulate(1 if mark in "[{" else -1 for mark in _marks(text, _NOT_BRACKETS))
    return max(depths, default=0) > limit


def has_more_values(text: str, levels: int, limit: int) -> bool:
    """Whether the outer `levels` of valid JSON `text` have more than `limit` values."""
    if text.count(",") < limit:
        return False
    depth = commas = 0
    for mark in _marks(text, _NOT_BRACKETS_OR_COMMAS):
        if mark != ",":
            depth += 1 if mark in "[{" else -1
        elif depth <= levels:
            commas += 1
            if commas >= limit:
                return True
    return False


def _marks(text: str, others: re.Pattern[str]) -> Iterator[str]:
    """The characters outside strings that are not `others`. A window at a time saves memory."""
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    in_string = 0
    for start in range(0, len(unescaped), _WINDOW):
        pieces = unescaped[start : start + _WINDOW].split('"')
        yield from others.sub("", "".join(pieces[in_string::2]))
        in_string = (in_string + len(pieces) - 1) % 2


def check_limits(text: str, size: int, nesting: int) -> bytes:
    """A result or checkpoint as bytes. Raises ValueError if it is past a limit."""
    data = text.encode()
    if len(data) > size:
        raise ValueError(f"it has {len(data):,} bytes, and limits.result allows {size:,}")
    if nested_deeper(text, nesting):
        raise ValueError(f"it is nested over {nesting} deep (limits.nesting)")
    return data
