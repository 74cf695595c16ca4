"""Which files in `incoming/` to look at next. Events are hints; the scan is the truth."""

import contextlib
import errno
import math
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from workerd.linux import inotify
from workerd.spool.layout import is_job_file
from workerd.spool.scan import Scan

SCAN_PERIOD = 10.0
# Copy tools close a file, and then set its mode and times by name. That name must still be there.
SETTLE = 0.25
MOST_NAMES = 50_000  # held at once; a scan finds the others
_SCAN_PERIOD_WITHOUT_EVENTS = 0.25
_DONE = inotify.CLOSE_WRITE | inotify.MOVED_TO
_GONE = inotify.DELETE_SELF | inotify.MOVE_SELF


class Arrival(Enum):
    """How a file came to be known."""

    FOUND = auto()
    CLOSED = auto()
    MOVED = auto()


class Waiting(NamedTuple):
    how: Arrival
    due: float = 0.0  # by the monotonic clock


_FOUND = Waiting(Arrival.FOUND)
_MOVED = Waiting(Arrival.MOVED)
Names = OrderedDict[bytes, Waiting]  # oldest first


class Watcher:
    def __init__(self, folder: bytes, repair: Callable[[], None]) -> None:
        """`repair` makes the folder again if it has gone."""
        self._folder = folder
        self._repair = repair
        self._watch: inotify.Watch | None = None
        with contextlib.suppress(OSError):  # past the user's inotify limit, scans alone serve
            self._watch = inotify.Watch()
        self.writing: set[bytes] = set()  # written to, and not seen to be closed since
        self.lingering: list[bytes] = []
        self.unexamined = Names()  # new ones, which nobody has yet considered to take early
        self._ready = Names()
        self._behind = Names()  # came during the scan, so they follow what it finds
        self._later = Names()  # not finished, so they have no place yet
        self._scan: Scan | None = None
        self._scan_at = 0.0
        self._missed = True  # some went unnoted, so newer ones must wait for a scan too

    def fileno(self) -> int | None:
        return self._watch.descriptor if self._watch else None

    @property
    def is_empty(self) -> bool:
        return not (self._ready or self._scan or self._missed)

    @property
    def is_settling(self) -> bool:
        """Whether the next file was closed too short a time ago, and no backlog is behind it."""
        if self._missed or (self._scan and self._scan.has_found_any):
            return False
        return bool(self._ready) and self.wait() > 0

    def wait(self) -> float:
        """Seconds until there is something to do without an event."""
        if self._ready:
            return next(iter(self._ready.values())).due - time.monotonic()
        if self._scan:
            return 0
        soonest = min((each.due for each in self._later.values()), default=math.inf)
        return min(soonest, self._scan_at) - time.monotonic()

    def pop_oldest(self, most: int) -> Iterator[tuple[bytes, Arrival]]:
        """Names in order, up to the first that is not due. Each is forgotten as it is given."""
        now = time.monotonic()
        for _ in range(most):
            if not self._ready:
                return
            name, waiting = self._ready.popitem(last=False)
            if waiting.due > now:
                self._put_first(name, waiting)
                return
            self.unexamined.pop(name, None)
            yield name, waiting.how

    def forget(self, name: bytes) -> None:
        for names in (self._ready, self._behind, self.unexamined):
            names.pop(name, None)

    def let_settle(self, name: bytes, seconds: float) -> None:
        """The file has just been closed. It keeps its place."""
        self.writing.discard(name)
        self._put_first(name, Waiting(Arrival.CLOSED, time.monotonic() + seconds))

    def _put_first(self, name: bytes, waiting: Waiting) -> None:
        self._ready[name] = waiting
        self._ready.move_to_end(name, last=False)

    def look_again(self, name: bytes, how: Arrival, seconds: float) -> None:
        if len(self._later) < MOST_NAMES:
            self._later[name] = Waiting(how, time.monotonic() + seconds)

    def rescan(self) -> None:
        self._scan_at = 0

    def start_over(self) -> None:
        """Names that were given out are lost, and those behind them must not go first."""
        for names in (self._ready, self._behind, self.unexamined):
            names.clear()
        self._scan = None
        self._note_missed()

    def _note_missed(self) -> None:
        self._missed = True
        self.rescan()

    def refresh(self) -> None:
        self.read_events()
        now = time.monotonic()
        for name in [name for name, each in self._later.items() if each.due <= now]:
            self._note(name, self._later.pop(name))
        if not self._scan and now >= self._scan_at:
            self._begin_scan()
        if self._scan and not self._scan.has_seen_all:
            self._read_on(self._scan)
        if self._scan and self._scan.has_seen_all and not self._ready:
            self._take_from(self._scan)

    def _note(self, name: bytes, waiting: Waiting) -> None:
        names = self._behind if self._scan else self._ready
        known = names.get(name)
        # A file that is appended to again and again keeps its first time, or it would never be due.
        if known and waiting.how in (known.how, Arrival.FOUND):
            return
        if self._missed or len(names) >= MOST_NAMES:
            self._note_missed()
        else:
            names[name] = waiting
        if waiting.how is not Arrival.FOUND:
            self.unexamined[name] = waiting
            if len(self.unexamined) > MOST_NAMES:
                self.unexamined.popitem(last=False)

    def read_events(self) -> None:
        if self._watch and (events := self._watch.events()):
            closed = Waiting(Arrival.CLOSED, time.monotonic() + SETTLE)
            for mask, name in events:
                if not name:
                    self._on_folder_event(mask)
                elif not is_job_file(name):
                    continue
                elif mask & inotify.MODIFY:
                    self.writing.add(name)
                elif mask & inotify.CREATE:  # a link, a FIFO or a folder is never closed
                    self.writing.discard(name)
                    self.forget(name)
                    self.look_again(name, Arrival.FOUND, SETTLE)
                else:
                    self.writing.discard(name)
                    self._later.pop(name, None)
                    self._note(name, _MOVED if mask & inotify.MOVED_TO else closed)

    def has_unseen_write(self, name: bytes) -> bool:
        """Ask before the file is moved. Afterwards, events may speak of a new one of its name."""
        self.writing.discard(name)
        self.read_events()
        return name in self.writing

    def _on_folder_event(self, mask: int) -> None:
        if mask & inotify.OVERFLOW:
            self.writing.clear()
            self._note_missed()
            # An urgent file may be among the lost, so the next scan cannot wait for a backlog.
            if self._scan and self._scan.has_seen_all:
                self._scan = None
                self._behind.clear()
        elif mask & _GONE:  # whoever removed it may be about to make it again
            self._scan_at = time.monotonic() + _SCAN_PERIOD_WITHOUT_EVENTS

    def _attach(self) -> bool:
        """Returns whether events will come."""
        if not self._watch:
            return False
        try:
            self._watch.add(self._folder, _DONE | _GONE | inotify.MODIFY | inotify.CREATE)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            return False
        return True

    def _begin_scan(self) -> None:
        self._repair()
        period = SCAN_PERIOD if self._attach() else _SCAN_PERIOD_WITHOUT_EVENTS
        self._scan = Scan(self._folder, self._is_known)
        self._missed = False
        self._scan_at = time.monotonic() + period

    def _is_known(self, name: bytes) -> bool:
        return name in self._ready or name in self._behind or name in self._later

    def _read_on(self, scan: Scan) -> None:
        scan.read_on()
        if not scan.has_seen_all:
            return
        now = time.monotonic()
        for name, age in scan.newest():
            if name not in self.unexamined:
                self.unexamined[name] = Waiting(Arrival.FOUND, now + SETTLE - abs(age))

    def _take_from(self, scan: Scan) -> None:
        if names := scan.next_names():
            self._ready = Names((name, _FOUND) for name in names if name not in self._behind)
            return
        self._ready, self._behind = self._behind, Names()
        self._scan = None
        self.lingering = scan.lingering
        self.writing = {n for n in self.writing if os.path.lexists(self._folder + b"/" + n)}
