"""List `incoming/` oldest first, a little at a time, in about ten bytes of memory for each file."""

import heapq
import marshal
import os
import time
import zlib
from collections.abc import Callable, Iterator
from itertools import islice

from workerd.spool.layout import is_job_file

_RUN = 10_000  # entries that one step reads and sorts
_BLOCK = 250  # ... and how many of a run are unpacked at once
_NEWEST = 8192  # entries that are named ahead of their turn
_LINGERS_AFTER = 30 * 10**9

_Entry = tuple[int, int, bytes]  # the length of the name puts 9.json before 10.json


class Scan:
    def __init__(self, folder: bytes, is_known: Callable[[bytes], bool]) -> None:
        self._entries = os.scandir(folder)
        self._is_known = is_known
        self._began = time.time_ns()
        self._runs: list[Iterator[_Entry]] = []
        self._merged: Iterator[_Entry] | None = None
        self._newest: list[_Entry] = []
        self.lingering: list[bytes] = []  # what is no job file, and has been there for a while

    @property
    def has_seen_all(self) -> bool:
        return self._merged is not None

    @property
    def has_found_any(self) -> bool:
        return bool(self._newest)

    def next_names(self) -> list[bytes]:
        """Once all have been seen: the next oldest, and none after the last."""
        assert self._merged
        return [name for _, _, name in islice(self._merged, _RUN)]

    def newest(self) -> list[tuple[bytes, float]]:
        """Once all have been seen: the last names to come, and each one's age."""
        now = time.time()
        return [(name, now - changed / 1e9) for changed, _, name in self._newest]

    def read_on(self) -> None:
        found = []
        seen = 0
        for entry in islice(self._entries, _RUN):
            seen += 1
            name = entry.name
            if self._is_known(name):
                continue
            try:
                changed = entry.stat(follow_symlinks=False).st_ctime_ns
            except FileNotFoundError:
                continue
            if not is_job_file(name):
                if changed < self._began - _LINGERS_AFTER and len(self.lingering) < 20:
                    self.lingering.append(name)
            # One that came during the scan must not overtake another that the scan has missed.
            elif not self._began < changed <= time.time_ns():
                found.append((changed, len(name), name))
        found.sort()
        self._newest = sorted(self._newest + found[-_NEWEST:])[-_NEWEST:]
        if seen < _RUN:
            self._merged = heapq.merge(*self._runs, found)
        else:
            blocks = (found[start : start + _BLOCK] for start in range(0, len(found), _BLOCK))
            self._runs.append(_unpack([zlib.compress(marshal.dumps(b), 1) for b in blocks]))


def _unpack(blocks: list[bytes]) -> Iterator[_Entry]:
    while blocks:
        yield from marshal.loads(zlib.decompress(blocks.pop(0)))
