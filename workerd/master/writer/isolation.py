"""Find the one unit of work that spoils a transaction, so that it fails alone.

A unit is a file, a call, a job's outcome, a timer, a tick or a chore. When a transaction fails and
the store is not to blame, one with no unit follows, which shows that the units are. They then take
turns in smaller and smaller groups, in their order. One that fails by itself is refused.

A part of the writer joins by asking before it works:

    chosen, refused = self.isolation.choose("timer", seqs)

It does the units in `chosen`, fails each one in `refused` with the reason given there, and keeps
the rest for a later transaction. It catches no error. After `failed()` it must offer the same units
under the same keys, by the second transaction at the latest.

The units of the open transaction are also noted in a file. So if one kills the master, as by
taking all memory, the next master goes on with the search instead of repeating that transaction.
"""

import contextlib
import math
import os
from collections import deque
from typing import TypeVar

import msgspec
from msgspec import Struct

Key = TypeVar("Key", int, str)
Unit = tuple[str, int | str]  # its kind and its key

NOTE_FILE = "writer.units"
_GROUPS = 16
_MOST_DEATHS = 3  # in a row, with one unit alone; fewer may be the doing of `kill -9`


class _Group(Struct):
    units: list[Unit]
    deaths: int = 0
    verdict: str = ""  # why its one unit is refused


class Isolation:
    def __init__(self, state: str) -> None:
        self._file = os.open(f"{state}/{NOTE_FILE}", os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        self._groups: deque[_Group] = deque()  # one for each of the next transactions
        self._offered: list[tuple[str, list[int] | list[str]]] = []  # chosen in this transaction
        self._noted: list[Unit] = []
        self._resume()

    @property
    def searching(self) -> bool:
        return bool(self._groups)

    def choose(
        self, kind: str, keys: list[Key], lasting: bool = True
    ) -> tuple[list[Key], dict[Key, str]]:
        """`lasting` says that the next master would meet these units again, under these keys."""
        if self._groups:
            group = self._groups[0]
            members = {key for its_kind, key in group.units if its_kind == kind}
            keys = [key for key in keys if key in members]
            if group.verdict:
                return [], dict.fromkeys(keys, group.verdict)
        if keys:
            self._offered.append((kind, keys))
            if lasting:
                self._noted += [(kind, key) for key in keys]
                deaths = self._groups[0].deaths if self._groups else 0
                self._note(msgspec.json.encode(_Group(self._noted, deaths)))
        return keys, {}

    def committed(self) -> None:
        if self._groups:
            self._groups.popleft()
        self.interrupted()

    def interrupted(self) -> None:
        """The transaction is over, and says nothing about its units."""
        self._offered = []
        if self._noted:
            self._noted = []
            self._note(b"")

    def narrow(self, error: Exception) -> bool:
        """The transaction was spoilt. Returns False if no unit can be to blame."""
        units: list[Unit] = [(kind, key) for kind, keys in self._offered for key in keys]
        self.interrupted()
        if not units:
            self._groups.clear()
            return False
        tried = self._groups.popleft() if self._groups else None
        if tried and len(units) == 1:
            self._put_first([_Group(units, verdict=f"{type(error).__name__}: {error}"[:500])])
        else:
            self._put_first(_split(units))
        return True

    def _put_first(self, groups: list[_Group]) -> None:
        self._groups.extendleft(reversed([_Group([]), *groups]))

    def _note(self, text: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk must stop nothing that would free it
            os.pwrite(self._file, text + b"\n", 0)

    def _resume(self) -> None:
        """Go on from the transaction in which the last master died, if it died in one."""
        text = os.pread(self._file, os.fstat(self._file).st_size, 0).partition(b"\n")[0]
        try:
            fatal = msgspec.json.decode(text, type=_Group)
        except msgspec.DecodeError:
            return
        if len(fatal.units) > 1:
            self._put_first(_split(fatal.units))
        else:
            fatal.deaths += 1
            if fatal.deaths >= _MOST_DEATHS:
                fatal.verdict = f"the master died {fatal.deaths} times while it worked on this"
            self._put_first([fatal])
        self._note(b"")


def _split(units: list[Unit]) -> list[_Group]:
    size = math.ceil(len(units) / _GROUPS)
    return [_Group(units[start : start + size]) for start in range(0, len(units), size)]
