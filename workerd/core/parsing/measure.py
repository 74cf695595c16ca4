"""Where a JSON value ends or breaks.

msgspec tells both only in the text of its error. This is the one place that reads that text.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

import msgspec


class Kind(Enum):
    CUT_OFF = auto()
    LONE_SURROGATE = auto()
    OTHER_LANGUAGE = auto()  # what Python or JavaScript would take: single quotes, comments, NaN
    OTHER = auto()


class Flaw(NamedTuple):
    kind: Kind
    description: str


CUT_OFF = Flaw(Kind.CUT_OFF, "it ends in the middle of a job")
_TOO_DEEP = Flaw(Kind.OTHER, "it is nested too deeply (limits.nesting)")
_MESSAGE = re.compile(r": (.*) \(byte (\d+)\)")
_skim = msgspec.json.Decoder(msgspec.Raw).decode


def measure(text: memoryview) -> tuple[int, Flaw | None]:
    """The length of the JSON value that `text` starts with; or where it breaks, and how."""
    try:
        _skim(text)
    except RecursionError:
        return 0, _TOO_DEEP
    except msgspec.DecodeError as error:
        found = _MESSAGE.search(str(error))
        if not found:
            return len(text), CUT_OFF
        words = found[1]
        place = int(found[2])
        if words == "trailing characters":
            return place - 1, None
        return place, Flaw(_kind_of(words), words)
    return len(text), None


def _kind_of(words: str) -> Kind:
    if "surrogate" in words:
        return Kind.LONE_SURROGATE
    if words in ("invalid character", "expected '\"'") or "keys must be strings" in words:
        return Kind.OTHER_LANGUAGE
    return Kind.OTHER
