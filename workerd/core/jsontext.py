"""JSON as text, with the standard library alone, for clients and workers."""

import json
import re
from itertools import accumulate

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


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
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    brackets = re.sub(r"[^\[\]{}]+", "", "".join(unescaped.split('"')[::2]))
    return max(accumulate(1 if c in "[{" else -1 for c in brackets), default=0) > limit


def check_limits(text: str, size: int, nesting: int) -> bytes:
    """A result or checkpoint as bytes. Raises ValueError if it is past a limit."""
    data = text.encode()
    if len(data) > size:
        raise ValueError(f"it has {len(data):,} bytes, and limits.result allows {size:,}")
    if nested_deeper(text, nesting):
        raise ValueError(f"it is nested over {nesting} deep (limits.nesting)")
    return data
