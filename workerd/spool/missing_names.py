"""Rejected files that only lacked a task or a queue are taken in again when the name comes.

So the order of a deploy does not matter. What a file lacks is noted beside it in `rejected/`.
"""

import os
import time
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from workerd.core.request import MissingName
from workerd.core.validate import Validator
from workerd.spool import claims, rejected
from workerd.spool.claims import Claimed

PATIENCE = 3600.0
_MOST_NAMES = 1000  # noted for one file


class _Note(Struct):
    names: set[MissingName]
    dropped_as: bytes
    dropped_at: float
    rejected_at: float


def note_for(file: Claimed, lacks: Iterable[MissingName | None]) -> bytes | None:
    """`lacks` has an item for each bad job of the file: None if it has any other fault."""
    names: set[MissingName] = set()
    for name in lacks:
        if name is None:
            return None
        if len(names) < _MOST_NAMES:
            names.add(name)
    return msgspec.json.encode(_Note(names, file.name, file.dropped_at, time.time()))


def noted_files(spool: str) -> Iterator[str]:
    with os.scandir(f"{spool}/rejected") as entries:
        for entry in entries:
            if entry.name.startswith(rejected.NOTE):
                yield entry.name.removeprefix(rejected.NOTE)


def take_in_if_known(spool: str, name: str, validator: Validator) -> bool:
    """Move a file of `rejected/` to `incoming/`, if its wait for a name has ended in time."""
    path = f"{spool}/rejected/{name}"
    try:
        with open(rejected.note_of(path), "rb") as file:
            noted = msgspec.json.decode(file.read(), type=_Note)
    except (FileNotFoundError, msgspec.DecodeError):  # a power cut may have emptied it
        return False
    if time.time() - noted.rejected_at > PATIENCE or not any(map(validator.knows, noted.names)):
        return False
    new_name = claims.name_for_return(noted.dropped_as, 0, noted.dropped_at)
    try:
        os.rename(path, os.fsencode(f"{spool}/incoming/") + new_name)
    except FileNotFoundError:  # somebody has removed it, or taken it in
        return False
    rejected.remove_explanations(path)
    return True
