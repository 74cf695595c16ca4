"""JSON numbers with more digits than a float holds, which must be passed on whole."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class LongNumber(float):
    """The nearest float, with the number as it was written, which `jsontext.encode` gives."""

    were_met = False  # most processes meet none, and then no data need to be searched
    text: str


def parse_float(text: str) -> float:
    """For the option of `json.loads` with this name."""
    number = float(text)
    if repr(number) == text or _are_equal(repr(number), text):
        return number
    LongNumber.were_met = True
    long = LongNumber(number)
    long.text = text
    return long


def _are_equal(one: str, other: str) -> bool:
    from decimal import Decimal, InvalidOperation  # few workers need its memory

    try:
        return Decimal(one) == Decimal(other)
    except InvalidOperation:  # an exponent that is too large even for a Decimal
        return False


_decoder = json.JSONDecoder(parse_float=parse_float)
loads = _decoder.decode
scan = _decoder.scan_once  # type: ignore[attr-defined]


def find(data: Any) -> Iterator[LongNumber]:
    left = [data]
    while left:
        value = left.pop()
        if type(value) is LongNumber:
            yield value
        elif type(value) is list:
            left.extend(value)
        elif type(value) is dict:
            left.extend(value.values())


def are_in(data: Any) -> bool:
    return LongNumber.were_met and next(find(data), None) is not None


def rounded(data: Any) -> Any:
    """As `json.loads` would have given it."""
    return _rounded(data) if are_in(data) else data


def _rounded(data: Any) -> Any:
    if type(data) is list:
        return [_rounded(each) for each in data]
    if type(data) is dict:
        return {key: _rounded(each) for key, each in data.items()}
    return float(data) if type(data) is LongNumber else data
