"""Things that happened in a transaction, to be logged once it has committed."""

from typing import Any, NamedTuple

DEBUG, INFO, WARNING, ERROR = 7, 6, 4, 3  # syslog priorities


class Event(NamedTuple):
    level: int
    message: str
    fields: dict[str, Any]
