"""Which files in `incoming/` to look at next. Events are hints; the scan is the truth."""

import contextlib
import errno
import math
import os
import time
from collections.abc import Callable

from workerd.linux import inotify
from workerd.spool.layout import is_job_file
from workerd.spool.scan import Scan

SCAN_PERIOD = 10.0
MOST_NAMES = 50_000  # held at once; a scan finds the others
FOUND, CLOSED, MOVED = range(3)  # how a file came to be known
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
        self.ready: dict[bytes, int] = {}  # oldest first
        self.writing: set[bytes] = set()  # written to, and not closed since
        self.lingering: list[bytes] = []
        self._later: dict[bytes, tuple[float, int]] = {}
        self._scan: Scan | None = None
        self._scan_at = 0.0
        self._behind: dict[bytes, int] = {}  # came during the scan, so they follow what it finds
        self._missed = True  # some went unnoted, so newer ones must wait for a scan too

    def fileno(self) -> int | None:
        return self._watch.descriptor if self._watch else None

    @property
    def backlog(self) -> int:
        """About how many files are known to wait."""
        return len(self.ready) + (self._scan.unlisted if self._scan else 0)

    def wait(self) -> float:
        """Seconds until `refresh` has something to do without an event."""
        if self.ready or self._scan:
            return 0
        soonest = min((at for at, _ in self._later.values()), default=math.inf)
        return min(soonest, self._scan_at) - time.monotonic()

    def look_again(self, name: bytes, how: int, seconds: float) -> None:
        if len(self._later) < MOST_NAMES:
            self._later[name] = (time.monotonic() + seconds, how)

    def rescan(self) -> None:
        self._scan_at = 0

    def start_over(self) -> None:
        """Names that were taken from `ready` are lost, and those behind them must not go first."""
        self.ready, self._behind, self._scan = {}, {}, None
        self._missed, self._scan_at = True, 0

    def refresh(self) -> None:
        self.read_events()
        now = time.monotonic()
        if self._later:
            self._recall(now)
        if not self._scan and now >= self._scan_at:
            self._begin_scan()
        if self._scan and not self.ready:
            self._go_on(self._scan)

    def _recall(self, now: float) -> None:
        # A writer is still closing its file when the event comes. It is done by the time that its
        # next file is announced, and that one must not overtake this.
        first = {}
        for name, (at, how) in list(self._later.items()):
            if how == CLOSED and (at <= now or self.ready):
                first[name] = how
            elif at <= now:
                self._note(name, how)
            else:
                continue
            del self._later[name]
        if first:
            self.ready = first | self.ready

    def _note(self, name: bytes, how: int) -> None:
        names = self._behind if self._scan else self.ready
        if self._missed or len(names) >= MOST_NAMES:
            self._missed, self._scan_at = True, 0
        elif how or name not in names:
            names[name] = how

    def read_events(self) -> None:
        while self._watch and (events := self._watch.events()):
            for mask, name in events:
                if not name:
                    if mask & inotify.OVERFLOW:
                        self.writing.clear()
                        self._missed, self._scan_at = True, 0
                    elif mask & _GONE:  # whoever removed it may be about to make it again
                        self._scan_at = time.monotonic() + 0.25
                elif not is_job_file(name):
                    continue
                elif mask & inotify.MODIFY:
                    self.writing.add(name)
                elif mask & inotify.CREATE:  # a link, a FIFO or a folder is never closed
                    self.writing.discard(name)
                    self.ready.pop(name, None)
                    self._behind.pop(name, None)
                    self.look_again(name, FOUND, 0.05)
                else:
                    self.writing.discard(name)
                    self._later.pop(name, None)
                    self._note(name, MOVED if mask & inotify.MOVED_TO else CLOSED)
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

    def _begin_scan(self) -> None:
        self._attach()
        self._scan = Scan(self._folder, lambda name: name in self._behind or name in self._later)
        self._missed = False
        self._scan_at = time.monotonic() + (SCAN_PERIOD if self.watching else 0.25)

    def _go_on(self, scan: Scan) -> None:
        names = scan.step()
        if names is not None:
            self.ready = {name: FOUND for name in names if name not in self._behind}
            return
        self.ready, self._behind, self._scan = self._behind, {}, None
        self.lingering = scan.lingering
        self.writing = {n for n in self.writing if os.path.lexists(self._folder + b"/" + n)}
