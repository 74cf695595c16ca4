"""Which files in `incoming/` to look at next. Events are hints; the scan is the truth."""

import contextlib
import errno
import math
import os
import time
from collections.abc import Callable, Iterator
from itertools import islice

from workerd.linux import inotify
from workerd.spool.layout import is_job_file

SCAN_PERIOD = 10.0
MOST_NAMES = 50_000  # held at once, and so the most that a scan can put in order
_LINGERS_AFTER = 30.0
_DONE = inotify.CLOSE_WRITE | inotify.MOVED_TO
_GONE = inotify.DELETE_SELF | inotify.MOVE_SELF


class Watcher:
    def __init__(self, folder: bytes, repair: Callable[[], None]) -> None:
        """`repair` makes the folder again if it has gone."""
        self._folder, self._repair = folder, repair
        self._watch: inotify.Watch | None = None
        with contextlib.suppress(OSError):  # past the user's inotify limit, scans alone serve
            self._watch = inotify.Watch()
        self.watching = False
        self.ready: dict[bytes, bool] = {}  # in order; True if an event showed it to be complete
        self.writing: set[bytes] = set()  # written to, and not closed since
        self.lingering: list[bytes] = []
        self._later: dict[bytes, tuple[float, bool]] = {}
        self._entries: Iterator[os.DirEntry[bytes]] | None = None
        self._scan_at = 0.0

    def fileno(self) -> int | None:
        return self._watch.descriptor if self._watch else None

    def wait(self) -> float:
        """Seconds until `refresh` has something to do without an event."""
        if self.ready or self._entries:
            return 0
        soonest = min((at for at, _ in self._later.values()), default=math.inf)
        return min(soonest, self._scan_at) - time.monotonic()

    def look_again(self, name: bytes, announced: bool, seconds: float) -> None:
        if len(self._later) < MOST_NAMES:
            self._later[name] = (time.monotonic() + seconds, announced)

    def rescan(self) -> None:
        self._scan_at = 0

    def refresh(self) -> None:
        self.read_events()
        now = time.monotonic()
        for name in [name for name, (at, _) in self._later.items() if at <= now]:
            self.ready.setdefault(name, self._later.pop(name)[1])
        if not self.ready and (self._entries or now >= self._scan_at):
            self._scan()

    def read_events(self) -> None:
        while self._watch and (events := self._watch.events()):
            for mask, name in events:
                if not name:
                    if mask & (inotify.OVERFLOW | _GONE):
                        self.writing.clear()
                        # Whoever removed the folder may be about to make it again.
                        self._scan_at = time.monotonic() + (0.25 if mask & _GONE else 0)
                elif not is_job_file(name):
                    continue
                elif mask & inotify.MODIFY:
                    self.writing.add(name)
                elif mask & inotify.CREATE:  # a link, a FIFO or a folder is never closed
                    self.writing.discard(name)
                    self.ready.pop(name, None)
                    self.look_again(name, False, 0.05)
                else:
                    self.writing.discard(name)
                    self._later.pop(name, None)
                    if len(self.ready) < MOST_NAMES and not self._entries and self._scan_at:
                        self.ready[name] = True
                    else:  # it takes its turn behind those that a scan has yet to find
                        self._scan_at = 0
            if len(events) < 400:
                break

    def _attach(self) -> None:
        self._repair()
        if self._watch:
            try:
                self._watch.add(self._folder, _DONE | _GONE | inotify.MODIFY | inotify.CREATE)
                self.watching = True
            except OSError as error:
                self.watching = False
                if error.errno != errno.ENOSPC:
                    raise

    def _scan(self) -> None:
        if self._entries is None:
            self._attach()
            self._scan_at = time.monotonic() + (SCAN_PERIOD if self.watching else 0.25)
            self._entries, self.lingering = os.scandir(self._folder), []
        entries, self._entries = self._entries, None
        found, seen, old = [], 0, time.time() - _LINGERS_AFTER
        for entry in islice(entries, MOST_NAMES):
            seen += 1
            name = entry.name
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            if is_job_file(name):
                found.append((status.st_ctime_ns, len(name), name))
            elif status.st_ctime < old and len(self.lingering) < 20:
                self.lingering.append(name)
        if seen == MOST_NAMES:
            self._entries = entries
        elif self.writing:
            self.writing = {n for n in self.writing if os.path.lexists(self._folder + b"/" + n)}
        found.sort()
        self.ready = {name: False for _, _, name in found}
