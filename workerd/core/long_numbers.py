"""JSON numbers with more digits than a float holds, which a `Decimal` must get whole."""

import json
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any
from weakref import WeakValueDictionary

from workerd.core import jsontext


class LongNumber(float):
    """The nearest float, with the number as it was written."""

    text: str

    def __new__(cls, value: float) -> "LongNumber":
        number = super().__new__(cls, value)
        _existing[id(number)] = number
        return number


# Most processes hold none, and then no data need to be searched.
_existing: WeakValueDictionary[int, LongNumber] = WeakValueDictionary()


def parse_float(text: str) -> float:
    """For the option of `json.loads` with this name."""
    number = float(text)
    if repr(number) == text or _are_equal(repr(number), text):
        return number
    long = LongNumber(number)
    long.text = text
    return long


def _are_equal(one: str, other: str) -> bool:
    try:
        return Decimal(one) == Decimal(other)
    except InvalidOperation:  # an exponent that is too large even for a Decimal
        return False


scan = json.JSONDecoder(parse_float=parse_float).scan_once  # type: ignore[attr-defined]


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
    return bool(_existing) and next(find(data), None) is not None


def rounded(data: Any) -> Any:
    """As `json.loads` would have given it."""
    return _rounded(data) if are_in(data) else data


def _rounded(data: Any) -> Any:
    if type(data) is list:
        return [_rounded(each) for each in data]
    if type(data) is dict:
        return {key: _rounded(each) for key, each in data.items()}
    return float(data) if type(data) is LongNumber else data


def encode(data: Any) -> str:
    """As `jsontext.encode`, but with every digit."""
    return _encode(data) if are_in(data) else jsontext.encode(data)


def _encode(data: Any) -> str:
    if type(data) is list:
        return "[" + ",".join(map(_encode, data)) + "]"
    if type(data) is dict:
        return "{" + ",".join(f"{_encode(key)}:{_encode(each)}" for key, each in data.items()) + "}"
    return data.text if type(data) is LongNumber else jsontext.encode(data)
