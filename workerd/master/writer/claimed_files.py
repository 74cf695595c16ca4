"""The claimed files that are not yet done with, and the order in which their jobs are stored.

Small files go whole, in the order of their claims. Large ones go a portion at a time beside them.
A job passes an unfinished file only if it has no tie to the jobs that are left in that.
"""

from collections.abc import Iterator
from functools import partial

from workerd.core.catalog import Catalog
from workerd.linux.files import exists, sync_folder
from workerd.master.writer.file_thread import Chore, FileThread
from workerd.master.writer.spool_cleanup import SpoolCleanup
from workerd.spool import bookmarks, journal
from workerd.spool.bookmarks import Bookmark, Bookmarks
from workerd.spool.claims import Claimed
from workerd.spool.pickup import Pickup
from workerd.spool.reading import WHOLE_FILE, Portion, Reading
from workerd.spool.ties import Tie, may_have_locks, ties_of

MOST_FILES = 1024
_MOST_UNWRITTEN = 1 << 20  # bytes of journals, which every commit carries until they are on disk

_NO_TIES: frozenset[Tie] = frozenset()
_ALL_TIES = frozenset(Tie)


class ClaimedFiles:
    def __init__(self, cleanup: SpoolCleanup, file_thread: FileThread) -> None:
        self._cleanup = cleanup
        self._file_thread = file_thread
        self._readings: list[Reading] = []  # in the order of their claims
        self._last = 0  # the highest serial that any transaction has stored from
        self._syncs: dict[int, Chore] = {}  # of large files, by serial
        self._searches: dict[int, Chore] = {}  # of the same, for a lock
        self._journals: dict[Reading, tuple[journal.Entry, Chore]] = {}  # being written
        self.locking_tasks: frozenset[str] = frozenset()  # see `policy.locking_tasks`

    def __len__(self) -> int:
        return len(self._readings)

    def resume(self, files: list[Claimed], stored: Bookmarks, pickup: Pickup) -> None:
        """Take up the claims that are left over, where the store says that they were left."""
        self._readings = []
        self._last = stored.last
        self._journals = {}
        marks = {mark.serial: mark for mark in stored.unfinished}
        done = []
        for file in files:
            if file.serial <= stored.last and file.serial not in marks:
                done.append(file)
                continue
            start = bookmarks.at_start(file)
            mark = marks.get(file.serial, start)
            journal.cut_to(file, mark.journal_size)
            if mark != start or not pickup.give_back_if_changed(file):
                self._add(file, mark)
        journal.remove_strays(pickup.folder, files)
        sync_folder(pickup.folder)
        faulty = {file.serial for file in done if exists(journal.path_of(file))}
        self._cleanup.retire([file for file in done if file.serial not in faulty])
        self._cleanup.reject([file for file in done if file.serial in faulty])
        self.committed()

    def add(self, files: list[Claimed]) -> None:
        for file in files:
            self._add(file, bookmarks.at_start(file))

    def _add(self, file: Claimed, mark: Bookmark) -> None:
        reading = Reading(file, mark)
        self._readings.append(reading)
        if reading.is_large and file.serial not in self._syncs:
            # It takes many commits, and a power cut must not take its rest away.
            self._syncs[file.serial] = self._file_thread.add(partial(sync_folder, file.path))

    def collect_journals(self) -> None:
        """Take note of what the file thread has written."""
        written = [reading for reading, (_, chore) in self._journals.items() if chore.done]
        for reading in written:
            entry, _ = self._journals.pop(reading)
            reading.on_written(entry)
        if written:
            self.committed()

    @property
    def has_too_many_faults(self) -> bool:
        return sum(len(each.mark.unwritten) for each in self._journals) > _MOST_UNWRITTEN

    def can_go_on(self) -> bool:
        """Whether `portions` may have something to give."""
        ties = _NO_TIES
        lock_waits = self._lock_waits()
        for reading in self._unfinished():
            if _may_pass(reading, ties) and self._is_synced(reading):
                return True
            ties |= self._ties_to(reading, lock_waits)
        return False

    def portions(self, catalog: Catalog, at_once: bool) -> Iterator[Portion]:
        """What the next transaction is to store. `at_once` waits for no large file's sync."""
        ties = _NO_TIES  # to the unfinished files that have been passed
        large: list[tuple[Reading, frozenset[Tie]]] = []
        size = 0
        lock_waits = self._lock_waits()
        for reading in self._unfinished():
            portion = None
            if _may_pass(reading, ties) and (at_once or self._is_synced(reading)):
                if reading.is_large:
                    large.append((reading, ties))
                elif size < WHOLE_FILE:
                    portion = self._untied_portion(reading, ties, catalog)
            if portion:
                size += reading.file.size
                yield portion
            if not portion or portion.end:
                ties |= self._ties_to(reading, lock_waits)
        # The one that has had the least goes on, so that none waits for the end of a longer one.
        for reading, ties in sorted(large, key=lambda each: each[0].offset):
            if portion := self._untied_portion(reading, ties, catalog):
                yield portion
                return

    def _untied_portion(
        self, reading: Reading, ties: frozenset[Tie], catalog: Catalog
    ) -> Portion | None:
        portion = reading.next_portion(catalog)
        if not ties:
            return portion
        reading.ties = ties_of(portion.requests, self.locking_tasks)
        if portion.end and not reading.is_large:  # what its rest holds is not known
            reading.ties.add(Tie.LOCK)
        return portion if reading.ties.isdisjoint(ties) else None

    def _unfinished(self) -> Iterator[Reading]:
        return (reading for reading in self._readings if reading.mark.position)

    def _is_synced(self, reading: Reading) -> bool:
        return not reading.is_large or self._syncs[reading.file.serial].done

    def _lock_waits(self) -> bool:
        return any(each.ties and Tie.LOCK in each.ties for each in self._readings)

    def _ties_to(self, reading: Reading, lock_waits: bool) -> frozenset[Tie]:
        """The ties by which a later job has to wait for the rest of this file."""
        if reading.is_large:
            has_no_locks = not self.locking_tasks and self._names_no_lock(reading.file, lock_waits)
        else:
            has_no_locks = reading.ties == {Tie.AFTER}
        return _ALL_TIES - {Tie.LOCK} if has_no_locks else _ALL_TIES

    def _names_no_lock(self, file: Claimed, lock_waits: bool) -> bool:
        """False until a search has shown it, which begins when a job with a lock has to wait."""
        if search := self._searches.get(file.serial):
            return search.result is False
        if lock_waits:
            self._searches[file.serial] = self._file_thread.add(partial(may_have_locks, file.path))
        return False

    def begin_storing(self, portions: list[Portion]) -> None:
        self._last = max(self._last, *(each.reading.file.serial for each in portions))

    def bookmarks(self) -> Bookmarks:
        unfinished = [
            mark
            for reading in self._readings
            if ((mark := reading.mark).position or mark.unwritten) and mark.serial <= self._last
        ]
        return Bookmarks(self._last, unfinished)

    def committed(self) -> None:
        """The store has the bookmarks as they are, so the spool may follow."""
        entries = {
            reading: reading.journal_entry()
            for reading in self._readings
            if reading.mark.unwritten and reading not in self._journals
        }
        if entries:
            chore = self._file_thread.add(partial(journal.write, list(entries.values())))
            self._journals |= {reading: (entry, chore) for reading, entry in entries.items()}
        self._drop_finished()

    def _drop_finished(self) -> None:
        remaining, clean, faulty = [], [], []
        for reading in self._readings:
            if reading.mark.position or reading.mark.unwritten:
                remaining.append(reading)
                continue
            self._syncs.pop(reading.file.serial, None)
            self._searches.pop(reading.file.serial, None)
            if reading.mark.journal_size:
                faulty.append(reading.file)
            else:
                clean.append(reading.file)
        self._readings = remaining
        self._cleanup.retire(clean)
        self._cleanup.reject(faulty)


def _may_pass(reading: Reading, ties: frozenset[Tie]) -> bool:
    """As far as is known without reading on."""
    return not reading.ties or reading.ties.isdisjoint(ties)
