"""Instances of classes to JSON and back: by msgspec, and pydantic's models by pydantic."""

import functools
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import PurePath
from typing import Any
from uuid import UUID

from workerd.core import long_numbers
from workerd.core.jsontext import encode, encode_exactly, is_lazy_text, is_plain

SIMPLE = (date, time, timedelta, Decimal, UUID, bytes, bytearray, PurePath, Enum)
_AS_BASE_TYPE = {str: str.__str__, int: int, float: float, bytes: bytes, Decimal: str}


class Misfit(ValueError):
    """A value cannot travel as JSON, or does not fit its annotation."""

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(reason, place)
        self.reason, self.place = reason, place

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}" if self.place else self.reason

    def within(self, outer: str) -> "Misfit":
        return Misfit(self.reason, outer + self.place)


def to_json(value: Any) -> Any:
    """`value` in JSON's own types, whatever it will be read as. Raises Misfit."""
    if is_plain(value):
        return value
    with suppress(ValueError):  # subclasses of JSON's types, and lazy text, need no library
        return json.loads(encode(value))
    try:
        return msgspec().to_builtins(value, str_keys=True, enc_hook=_write_other)
    except Exception as error:  # the app's own serializers may raise anything
        raise Misfit(str(error)) from None


def read_instance(annotation: Any, data: Any) -> Any:
    try:
        if long_numbers.are_in(data):
            return _read_exactly(annotation, data)
        if is_model(annotation):  # without the detour, for an app that has pydantic alone
            return _read_other(annotation, data)
        # Not strict, so that other languages may send Unix seconds for a time.
        return msgspec().convert(
            data, annotation, strict=False, str_keys=True, dec_hook=_read_other
        )
    except Exception as error:  # the app's own validators may raise anything
        raise Misfit(str(error)) from None


def _read_exactly(annotation: Any, data: Any) -> Any:
    """msgspec takes a Decimal's digits from the text. Pydantic goes by way of a float."""
    if is_model(annotation):
        value = _read_other(annotation, long_numbers.rounded(data))
    else:
        text = encode_exactly(data)
        value = msgspec().json.decode(text, type=annotation, strict=False, dec_hook=_read_other)
    decimals = set(_decimals_in_models(value))
    for number in long_numbers.find(data):
        if Decimal(repr(number)) in decimals:
            raise ValueError(f"pydantic would round {number.text[:100]}; send the number as text")
    return value


def _decimals_in_models(value: Any, is_in_model: bool = False) -> Iterator[Decimal]:
    if is_in_model and isinstance(value, Decimal):
        yield value
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple | set | frozenset):
        parts = list(value)
    else:
        parts = [getattr(value, name, None) for name in fields_of(type(value)) or ()]
    for part in parts:
        yield from _decimals_in_models(part, is_in_model or is_model(type(value)))


def is_model(kind: Any) -> bool:
    """Of pydantic 1 or 2."""
    return hasattr(kind, "model_validate_json") or hasattr(kind, "parse_obj")


def fields_of(kind: type) -> list[str] | None:
    """The names of the fields of a dataclass or its like. None for any other class."""
    if is_dataclass(kind):
        return list(kind.__dataclass_fields__)
    if is_model(kind):
        return list(getattr(kind, "model_fields", None) or getattr(kind, "__fields__", ()))
    if issubclass(kind, tuple):
        return getattr(kind, "_fields", None)
    if attributes := getattr(kind, "__attrs_attrs__", None):
        return [each.name for each in attributes]
    return getattr(kind, "__struct_fields__", None)


def _write_other(value: Any) -> Any:
    """What msgspec does not know, which includes subclasses of much that it does."""
    if is_lazy_text(value):
        return str.__str__(str(value))
    if isinstance(value, PurePath):
        return os.fspath(value)
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if is_model(type(value)):
        return json.loads(value.json(by_alias=True))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return timedelta(seconds=value.total_seconds())
    for base, convert in _AS_BASE_TYPE.items():
        if isinstance(value, base):
            return convert(value)  # type: ignore[operator]
    raise TypeError(f"a value of type {type(value).__name__} cannot travel as JSON")


def _read_other(kind: Any, data: Any) -> Any:
    if hasattr(kind, "model_validate_json"):  # as text, which even a strict model takes
        return kind.model_validate_json(json.dumps(data))
    if is_model(kind):
        return kind.parse_obj(data)
    if issubclass(kind, PurePath):
        return kind(data)
    raise NotImplementedError


@functools.cache
def msgspec() -> Any:
    """The app's own, or else the daemon's, which loads on the daemon's version of Python."""
    daemons_libraries = sys._xoptions.get("workerd_libraries")  # see `protocol/launch.py`
    try:
        if daemons_libraries and not find_spec("msgspec"):
            _load_from(daemons_libraries)
        import msgspec
    except ImportError:
        fix = f"{sys.executable} -m pip install msgspec"
        raise Misfit(f"types other than JSON's own need msgspec; run: {fix}") from None
    return msgspec


def _load_from(folder: str) -> None:
    spec = PathFinder.find_spec("msgspec", [folder])
    if spec and spec.loader:
        module = sys.modules["msgspec"] = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except ImportError:
            del sys.modules["msgspec"]
            raise
