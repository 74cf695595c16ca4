"""Take jobs in from the spool: claim a file, store its jobs, and only then remove it."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import msgspec

from workerd.core.catalog import Catalog
from workerd.core.record import record_of_rejection
from workerd.core.request import Rejection
from workerd.core.split import Piece, Span
from workerd.core.validate import Validator
from workerd.linux.files import sync_folder
from workerd.master.courier import Courier
from workerd.master.duty import Duty
from workerd.master.janitor import Janitor
from workerd.master.log import Log
from workerd.master.metrics import Metrics
from workerd.spool import rejected, replies
from workerd.spool.pickup import LARGE_FILE, Claimed, Pickup
from workerd.spool.reading import Bookmark, Reading, journal_of, reject
from workerd.spool.watch import Watcher
from workerd.store.submit import submit
from workerd.store.transaction import Transaction

MOST_FILES = 1024  # for one transaction
MOST_JOBS = 2048
WHOLE_FILE = 1 << 20  # up to this size a file is one transaction, so `after` can look ahead in it
_MOST_CHORES = 16
_decode_bookmarks = msgspec.json.Decoder(tuple[Bookmark, Bookmark]).decode


class Intake(Duty):
    def __init__(
        self,
        catalog: Catalog,
        repair: Callable[[], None],
        janitor: Janitor,
        log: Log,
        metrics: Metrics,
        locks: list[int],
    ) -> None:
        self._spool, self._janitor, self._log, self._metrics = catalog.spool, janitor, log, metrics
        self.watcher = Watcher(os.fsencode(f"{catalog.spool}/incoming"), repair)
        self._pickup = Pickup(catalog.spool, self.watcher, self._refuse)
        self._courier = Courier(self._pickup, self.watcher, locks)
        self.problem = ""
        self.open = True
        self._retry_at = 0.0
        self._catalog: Catalog | None = None
        self._stuck: set[bytes] = set()
        # Small files and large ones are each read in order, but neither waits for the other.
        self._lanes: tuple[deque[Reading], deque[Reading]] = (deque(), deque())
        self._marks: list[Bookmark] | None = None  # None until read from the store
        self._finished: list[Reading] = []

    def wait(self) -> float:
        if not self.open:
            return float("inf")
        if self.problem or self._janitor.backlog > _MOST_CHORES:
            return max(self._retry_at - time.monotonic(), 0.005)
        return 0 if any(self._lanes) or self._courier.out else self.watcher.wait()

    def claim_files(self) -> bool:
        """Before a transaction. Returns whether there is anything to store."""
        if not self.open or self._marks is None or time.monotonic() < self._retry_at:
            self.watcher.read_events()
            return False
        try:
            self.watcher.refresh()
            if not self._lanes[0] and self._janitor.backlog <= _MOST_CHORES:
                self._claim()
            self.problem = ""
        except OSError as error:
            self._trouble(error)
            return True
        return any(self._lanes)

    def _claim(self) -> None:
        assert self._catalog
        files, own_share = self._courier.collect() if self._courier.out else ([], MOST_FILES)
        if self.watcher.ready and (own := self._pickup.claim(own_share, WHOLE_FILE)):
            files += own
            sync_folder(self._pickup.folder)  # or a power cut could undo a claim once it is stored
        self._courier.order(self._catalog, MOST_FILES, WHOLE_FILE)
        self._add(files)

    def _trouble(self, error: OSError) -> None:
        if not self.problem:
            self._log.error("the spool cannot be read; files wait", error=str(error))
        self.problem, self._retry_at = str(error), time.monotonic() + 0.5
        self.failed()
        self.watcher.rescan()

    def _add(self, files: list[Claimed]) -> None:
        assert self._catalog
        largest = self._catalog.limits.job
        for file in files:
            self._lanes[file.size > LARGE_FILE].append(Reading(file, largest))

    def _resume(self, tx: Transaction) -> None:
        """Pick up the claimed files where the store says that they were left."""
        marks = (
            _decode_bookmarks(tx.host.bookmarks) if tx.host.bookmarks else (Bookmark(), Bookmark())
        )
        self._pickup.serial = max(self._pickup.serial, *(mark.serial for mark in marks))
        for file in self._pickup.left_over():
            lane = file.size > LARGE_FILE
            mark, journal = marks[lane], journal_of(file)
            if file.serial < mark.serial or (file.serial == mark.serial and not mark.position):
                self._janitor.add(
                    partial(self._reject, file)
                    if os.path.exists(journal)
                    else partial(os.unlink, file.path)
                )
                continue
            reading = Reading(
                file, tx.catalog.limits.job, mark if file.serial == mark.serial else None
            )
            self._lanes[lane].append(reading)
            with contextlib.suppress(FileNotFoundError):
                os.truncate(journal, reading.mark.journal_size)
                if not reading.mark.journal_size:
                    os.unlink(journal)
        sync_folder(self._pickup.folder)
        self._marks = list(marks)

    def begin(self, tx: Transaction) -> None:
        self._began = time.time()

    def before_claim(self, tx: Transaction) -> None:
        if tx.catalog is not self._catalog:
            self._catalog, self._validator = tx.catalog, Validator(tx.catalog)
            self._pickup.largest = tx.catalog.limits.file
        if not self.open or time.monotonic() < self._retry_at:
            return
        try:
            if self._marks is None:
                self._resume(tx)
            pieces = self._read()
        except OSError as error:
            self._trouble(error)
            return
        if pieces:
            self._store(tx, pieces)
            tx.host.bookmarks = msgspec.json.encode(self._marks).decode()

    def _read(self) -> list[tuple[Reading, Piece]]:
        pieces = []
        for index, lane in enumerate(self._lanes):
            jobs = size = 0
            while lane and jobs < MOST_JOBS and size < WHOLE_FILE:
                reading = lane[0]
                assert self._marks
                self._marks[index] = reading.mark
                before = reading.offset
                while True:
                    piece = reading.next_piece()
                    pieces.append((reading, piece))
                    jobs += len(piece.requests)
                    if reading.mark.position is None or reading.file.size > WHOLE_FILE:
                        break
                size += reading.offset - before
                if reading.mark.position is None:
                    self._finished.append(lane.popleft())
        return pieces

    def _store(self, tx: Transaction, pieces: list[tuple[Reading, Piece]]) -> None:
        skew = tx.now - self._began if tx.db.shared else 0  # a file's time is by this host's clock
        sent = [(p.requests, each.source, each.file.dropped_at + skew) for each, p in pieces]
        results, start = submit(tx, self._validator, sent), 0
        faults: dict[Reading, list[tuple[Span, str]]] = {}
        all_good = Rejection not in set(map(type, results))
        for reading, piece in pieces:
            count = len(piece.requests)
            reading.mark.good += count
            for index, result in enumerate(() if all_good else results[start : start + count]):
                if isinstance(result, Rejection):
                    reading.mark.good -= 1
                    faults.setdefault(reading, []).append((piece.span(index), result.reason))
                    if result.reply:
                        write = replies.write_conflict if result.id_taken else replies.write_record
                        write(self._spool, record_of_rejection(result, reading.source, tx.now))
            start += count
        for reading in self._finished:
            if not reading.mark.good:
                empty = [] if reading.mark.journal_size else [((1, 0, 0), "the file holds no job")]
                faults.setdefault(reading, empty)
        for reading, found in faults.items():
            reading.note(found)

    def committed(self) -> None:
        finished, self._finished = self._finished, []
        if clean := [reading.file.path for reading in finished if not reading.mark.journal_size]:
            self._janitor.add(partial(_unlink_all, clean))
        if faulty := [reading.file for reading in finished if reading.mark.journal_size]:
            self._janitor.add(partial(self._reject, *faulty))

    def failed(self) -> None:
        self._courier.dismiss()
        self._marks, self._finished = None, []
        for lane in self._lanes:
            lane.clear()

    def _reject(self, *files: Claimed) -> None:
        for file in files:
            if os.path.exists(file.path):
                self._count(file.name, reject(self._spool, file))

    def _refuse(self, name: bytes, reason: str) -> None:
        source = os.fsencode(f"{self._spool}/incoming/") + name
        if name in self._stuck:
            return
        path = rejected.explain(self._spool, name, [f"{rejected.shown(name)}: {reason}"])
        try:
            os.rename(source, path)
        except FileNotFoundError:
            os.unlink(path + rejected.REASON)
            return
        except PermissionError:  # another user's folder: it stays, and is not tried again
            self._stuck.add(name)
        self._count(name, reason)

    def _count(self, name: bytes, reason: str) -> None:
        self._metrics.rejected += 1
        self._log.warning("file rejected", file=rejected.shown(name), reason=reason)

    def lingering(self) -> list[str]:
        """Names in `incoming/` that will never be taken."""
        folder = os.fsencode(f"{self._spool}/incoming/")
        self._stuck = {name for name in self._stuck.copy() if os.path.lexists(folder + name)}
        return [rejected.shown(name) for name in (*self.watcher.lingering, *self._stuck)]


def _unlink_all(paths: list[bytes]) -> None:
    for path in paths:
        try:  # noqa: SIM105  # once for every job file, where `suppress` would show
            os.unlink(path)
        except FileNotFoundError:
            pass
