"""The lines that a pool's `worker` writes: a verb, a number and a value. See docs/protocol.md."""

from __future__ import annotations

from workerd.core import long_numbers
from workerd.core.errors import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from types import UnionType
    from typing import Any

VERSION = 1


def parse(line: bytes) -> tuple[str, int, str]:
    verb, _, rest = line.decode().partition(" ")
    number, _, rest = rest.partition(" ")
    try:
        return verb, int(number), rest
    except ValueError:
        raise ValueError("write VERB NUMBER VALUE") from None


def value(text: str) -> Any:
    try:
        return long_numbers.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its value is not JSON: {error}") from None


def fields(text: str, types: Mapping[str, type | UnionType]) -> dict[str, Any]:
    """Those that are null are left out, and so are unknown ones, which a later version may add."""
    given = value(text)
    if not isinstance(given, dict):
        raise ValueError("its value must be a JSON object")
    known = {key: given[key] for key in types if given.get(key) is not None}
    for key, each in known.items():
        if not isinstance(each, types[key]):
            raise ValueError(f"{key} cannot be {quoted(each)}")
    return known


def blame(line: bytes, error: ValueError) -> str:
    """Only the line's start is shown, since the rest may be a job's data."""
    start = b" ".join(line[:60].split(b" ")[:2])
    return f"it wrote {quoted(start.decode(errors='replace'))}: {error}"
