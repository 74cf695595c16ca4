"""Python values as PostgreSQL's parameters. A whole column goes as one array."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.json import encode

UNKNOWN, BYTEA, BIGINT, TEXT, DOUBLE = 0, 17, 20, 25, 701  # type OIDs
_SCALARS = {str: TEXT, int: BIGINT, bool: BIGINT, float: DOUBLE, bytes: BYTEA}
_ARRAYS = {TEXT: 1009, BIGINT: 1016, DOUBLE: 1022, BYTEA: 1001, UNKNOWN: UNKNOWN}
_CONTROL_ESCAPE = re.compile(rb"\\[bfnrtu]")


class Column(tuple[Any, ...]):
    """An array whose type the statement gives."""


def type_of(value: object) -> int:
    if isinstance(value, list):
        return _ARRAYS[type_of(value[0])] if value else UNKNOWN
    return _SCALARS.get(type(value)) or (TEXT if isinstance(value, str) else UNKNOWN)


def text_of(value: object) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, str):
        return _storable(value)
    if isinstance(value, list | Column):
        return _array(value)
    if isinstance(value, bytes):
        return b"\\x" + value.hex().encode()
    return repr(int(value) if isinstance(value, bool) else value).encode()


def _storable(text: str) -> bytes:
    """PostgreSQL's text has no NUL. Nor has anything that is stored: JSON escapes it."""
    return text.replace("\0", "\ufffd").encode()


def _array(values: Sequence[Any]) -> bytes:
    if not isinstance(next((each for each in values if each is not None), None), bytes):
        # But for its brackets and its escapes of control characters, JSON is an array literal.
        json = encode(list(values))
        if not _CONTROL_ESCAPE.search(json):
            return b"{%b}" % json[1:-1]
    return b"{%b}" % b",".join(map(_element, map(text_of, values)))


def _element(text: bytes | None) -> bytes:
    return b"NULL" if text is None else b'"%b"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
