"""Find text in a job as people see it, however it was stored.

Arguments are kept as they were sent, and encoders differ in their spaces and escapes. An error is
shown without its colours, and in a list as one line.
"""

import json
import re

from workerd.core.error_pattern import uncoloured
from workerd.core.errors import storable

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_PLAIN = re.compile("[A-Za-z0-9.-]+")
_END_OF_LINE = re.compile(r"\s+\|\s+")  # as a list shows it
_PIECE = re.compile(r"\s*[][{},:]\s*|\s+|.")


class TextSearch:
    def __init__(self, text: str) -> None:
        spellings = dict.fromkeys([storable(text), _unescaped(text)])
        self._search = re.compile("|".join(map(_pattern, spellings)), re.IGNORECASE).search
        # Every match holds one of these, and no encoder escapes them, so SQL can look for them.
        self.clues = {max(_PLAIN.findall(each), key=len, default="") for each in spellings}

    def is_in(self, text: str) -> bool:
        return bool(self._search(uncoloured(text)))

    def is_in_json(self, text: str) -> bool:
        return text != "null" and bool(self._search(_unescaped(text)))


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)


def _pattern(text: str) -> str:
    lines = _END_OF_LINE.split(text.strip() or text)
    return r"\s*+(?:\|\s*+)?".join(map(_pattern_of_line, lines))


def _pattern_of_line(line: str) -> str:
    """It allows any space where the line has some, and also beside JSON's punctuation."""
    pattern = ""
    for piece in _PIECE.findall(line):
        mark = piece.strip()
        if not mark:
            pattern += r"\s++"
        elif mark in "[]{},:":
            before = r"\s*+" if pattern else ""
            pattern += rf"{before}{re.escape(mark)}\s*+"
        else:
            pattern += re.escape(mark)
    return pattern
