"""Find text in a job as people see it, however it was stored.

Arguments are kept as they were sent, and encoders differ in their spaces and escapes. An error is
shown without its colours, and in a list as one line.
"""

import json
import re

from workerd.core.error_pattern import uncoloured
from workerd.core.errors import storable

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_PIECE = re.compile(r"\s+\|\s+|\s*[][{},:]\s*|\s+|.")


class TextSearch:
    def __init__(self, text: str) -> None:
        spellings = dict.fromkeys([storable(text), _unescaped(text)])
        self._search = re.compile("|".join(map(_pattern, spellings)), re.IGNORECASE).search

    def is_in(self, text: str) -> bool:
        return bool(self._search(uncoloured(text)))

    def is_in_json(self, text: str) -> bool:
        return text != "null" and bool(self._search(_unescaped(text)))


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)


def _pattern(text: str) -> str:
    """It allows any space where the text has some, and also beside JSON's punctuation."""
    pattern = ""
    for piece in _PIECE.findall(text.strip() or text):
        mark = piece.strip()
        if not mark:
            pattern += r"\s++"
        elif mark == "|" and piece != mark:  # how a list shows the end of a line
            pattern += r"\s++(?:\|\s++)?"
        elif mark in "[]{},:":
            before = r"\s*+" if pattern else ""
            pattern += rf"{before}{re.escape(mark)}\s*+"
        else:
            pattern += re.escape(mark)
    return pattern
