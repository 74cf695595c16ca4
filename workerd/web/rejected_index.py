"""Which rejected files are the newest. There may be millions, and a page asks every 2 seconds."""

import asyncio
import contextlib
import heapq
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from workerd.spool.rejected import entries_of

MOST_FILES = 100
_COARSEST_STAMP = 2.0  # two changes this close may leave a folder with one timestamp


class Newest(NamedTuple):
    names: list[str]
    total: int


class RejectedIndex:
    """Reads the folder only after a change, and once for all who ask meanwhile."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._newest = Newest([], 0)
        self._began = float("-inf")
        self._stamp: tuple[str, int] | None = None

    async def newest(self, folder: str) -> Newest:
        asked = time.monotonic()
        async with self._lock:
            if self._began <= asked:
                began = time.monotonic()
                self._newest, self._stamp = await asyncio.to_thread(self._look, folder)
                self._began = began
            return self._newest

    def _look(self, folder: str) -> tuple[Newest, tuple[str, int] | None]:
        status = os.stat(folder)
        stamp = (folder, status.st_mtime_ns)
        if stamp == self._stamp:
            return self._newest, stamp
        settled = time.time() - status.st_mtime > _COARSEST_STAMP
        return _scan(folder), stamp if settled else None


def _scan(folder: str) -> Newest:
    total = 0

    def dated() -> Iterator[tuple[int, str]]:
        nonlocal total
        for entry in entries_of(folder):
            with contextlib.suppress(FileNotFoundError):  # taken in again, or past retention
                yield entry.stat(follow_symlinks=False).st_ctime_ns, entry.name
                total += 1

    names = [name for _, name in heapq.nlargest(MOST_FILES, dated())]
    return Newest(names, total)
