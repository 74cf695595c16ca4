"""Take jobs in from the spool: claim a file, store its jobs, and only then remove it."""

import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import msgspec

from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.core.ids import id_at
from workerd.core.job import Job
from workerd.core.parsing.split import WINDOW, Piece, lone_job
from workerd.core.record import record_of_rejection
from workerd.core.request import Rejection, Request
from workerd.core.validate import Validator
from workerd.linux.files import sync_folder
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.writer.courier import Courier
from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.spool_cleanup import SpoolCleanup
from workerd.master.writer.step import RetryTransaction, Step, is_outage
from workerd.spool import claims, rejected
from workerd.spool.claims import Claimed
from workerd.spool.pickup import Pickup, Stranded
from workerd.spool.reading import (
    Bookmark,
    Fault,
    Reading,
    journal_of,
    remove_stray_journals,
    sync_journals,
)
from workerd.spool.replies import ReplyFolder
from workerd.spool.watch import Watcher
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.submit import store, validate
from workerd.store.jobs.transaction import Transaction

MOST_FILES = 1024  # for one transaction
MOST_JOBS = 2048
WHOLE_FILE = 1 << 20  # up to this size a file is one transaction, so `after` can look ahead in it
LARGE_FILE = 32 << 20  # read in the background, so that it holds up no other file
_MOST_CHORES = 16
_PAUSE = 0.5
_decode_bookmarks = msgspec.json.Decoder(tuple[Bookmark, Bookmark]).decode

Pieces = list[tuple[Reading, Piece]]


class Intake(Step):
    def __init__(
        self,
        catalog: Catalog,
        repair: Callable[[], None],
        file_thread: FileThread,
        log: Log,
        metrics: Metrics,
        locks: list[int],
    ) -> None:
        self._spool, self._repair, self._file_thread, self._log = (
            catalog.spool,
            repair,
            file_thread,
            log,
        )
        self.watcher = Watcher(os.fsencode(f"{catalog.spool}/incoming"), repair)
        self._cleanup = SpoolCleanup(catalog.spool, self.watcher.rescan, file_thread, log, metrics)
        self._pickup = Pickup(catalog.spool, self.watcher, self._cleanup.refuse)
        self._courier = Courier(
            self._pickup, self.watcher, partial(self._cleanup.stored, faulty=[]), locks
        )
        self.open = True
        self.backed_up = False  # the store has refused the jobs that are next
        self._complaint, self._complained_at = "", -math.inf
        self._retry_at = 0.0
        self._catalog: Catalog | None = None
        # Small files and large ones are each read in order, but neither waits for the other.
        self._lanes: tuple[deque[Reading], deque[Reading]] = (deque(), deque())
        self._marks: list[Bookmark] | None = None  # None until read from the store
        self._storing = self._sitting_out = False
        self._clean: list[Claimed] = []  # wholly stored, once this transaction has committed
        self._faulty: list[Claimed] = []
        self._postponed: set[int] = set()  # serials of files that must make way for the others
        self._foreseen = 0  # files up to this serial may have had a head start
        self._suspects = 0  # files up to this serial are stored one at a time
        self._condemned: dict[int, Rejection] = {}  # by serial: its next jobs cannot be stored

    @property
    def problem(self) -> str:
        """Whatever fails is tried again within a pause, so silence means that it has passed."""
        return self._complaint if time.monotonic() < self._complained_at + 3 * _PAUSE else ""

    def _complain(self, error: Exception) -> None:
        if not self.problem:
            self._log.error("the spool cannot be used; files wait", error=str(error))
        self._complaint, self._complained_at = str(error), time.monotonic()

    def _trouble(self, error: Exception) -> None:
        self._complain(error)
        self._storing = False
        self.failed()
        self._retry_at = time.monotonic() + _PAUSE
        self.watcher.start_over()

    def wait(self) -> float:
        if not self.open:
            return math.inf
        now = time.monotonic()
        if now < self._retry_at:
            return self._retry_at - now
        if self._marks is None or any(self._lanes):
            return 0
        wait = 0 if self._courier.out else min(self.watcher.wait(), self._cleanup.sweep_at - now)
        return max(wait, 0.01) if self._file_thread.backlog > _MOST_CHORES else wait

    def claim_files(self) -> bool:
        """Before a transaction. Returns whether there is anything to store."""
        paused = not self.open or time.monotonic() < self._retry_at
        try:
            if not self.open:
                self._courier.dismiss()  # so that a stop leaves no stored file behind
            if paused or self._marks is None:
                self.watcher.read_events()
                return not paused
            self.watcher.refresh()
            self._cleanup.sweep_if_due()
            if not self._lanes[0] and self._file_thread.backlog <= _MOST_CHORES:
                self._claim()
        except (OSError, WorkerdError, Stranded) as error:
            self._trouble(error)
        return any(self._lanes)

    def _claim(self) -> None:
        assert self._catalog
        errors: list[OSError] = []
        files, share = self._courier.collect() if self._courier.out else ([], MOST_FILES)
        if self.watcher.ready and (own := self._pickup.claim(share, WHOLE_FILE, errors.append)):
            files += own
            sync_folder(self._pickup.folder)  # or a power cut could undo a claim once it is stored
        self._courier.order(self._catalog, MOST_FILES, WHOLE_FILE)
        largest = self._catalog.limits.job
        for file in files:
            self._lanes[file.size > LARGE_FILE].append(Reading(file, largest))
        if errors:
            self._complain(errors[0])
            if not files:
                self._retry_at = time.monotonic() + len(errors) / MOST_FILES * _PAUSE

    def lone_job(self, catalog: Catalog, host_id: str) -> Job | None:
        """The job that the next transaction will store, if it stores just one."""
        small, large = self._lanes
        if len(small) != 1 or large or catalog is not self._catalog or self._sitting_out:
            return None
        file = small[0].file
        piece = lone_job(file.data) if file.data and not file.start else None
        if piece is None or not isinstance(request := piece.requests[0], Request):
            return None
        id, self._foreseen = id_at(file.serial, host_id), file.serial
        try:
            job = self._validator.job(request, id, small[0].source, file.dropped_at)
        except Exception:  # the transaction meets it too, and knows what to do
            return None
        if not isinstance(job, Job):
            return None
        job.dropped_by = file.dropped_by
        return job

    def _resume(self, tx: Transaction) -> None:
        """Pick up the claimed files where the store says that they were left."""
        self._repair()
        stored, pickup = tx.host.bookmarks, self._pickup
        marks = _decode_bookmarks(stored) if stored else (Bookmark(), Bookmark())
        files = claims.left_over(pickup.folder)
        serials = [each.serial for each in marks] + [each.serial for each in files]
        self._foreseen = pickup.serial = max(pickup.serial, *serials)
        for file in files:
            lane = file.size > LARGE_FILE
            mark = marks[lane]
            if file.serial < mark.serial or (file.serial == mark.serial and not mark.position):
                (self._faulty if os.path.exists(journal_of(file)) else self._clean).append(file)
                continue
            begun = file.serial == mark.serial
            reading = Reading(file, tx.catalog.limits.job, mark if begun else None)
            reading.forget_unstored_faults()
            if not begun and (file.serial in self._postponed or pickup.has_changed(file)):
                claims.give_back(self._spool, file, file.start)
            else:
                self._lanes[lane].append(reading)
        remove_stray_journals(pickup.folder, files)
        sync_folder(pickup.folder)
        if files:  # the commit that we trust may never have been synced; a write of our own does it
            tx.numbers(1)
        self._marks = list(marks)
        self._postponed.clear()

    def begin(self, tx: Transaction) -> None:
        self._began = time.time()

    def before_claim(self, tx: Transaction) -> None:
        if tx.catalog is not self._catalog:
            self._catalog, self._validator = tx.catalog, Validator(tx.catalog)
            self._pickup.largest = tx.catalog.limits.file
        if not self.open or self._sitting_out or time.monotonic() < self._retry_at:
            return
        try:
            if self._marks is None:
                self._resume(tx)
        except (OSError, WorkerdError) as error:
            if is_outage(error):
                raise
            self._trouble(error)
            return
        if not any(self._lanes):
            self.backed_up = False
            return
        self._storing = True
        last = max(lane[-1].file.serial for lane in self._lanes if lane)
        first = next(lane[0].file for lane in self._lanes if lane)
        try:
            self._store(tx, self._read(alone=first.serial <= self._suspects))
            settle(tx)
            tx.flush()
        except OSError as error:
            self._trouble(error)
            raise RetryTransaction from None
        except Exception as error:
            if is_outage(error) or first.serial in self._condemned:
                raise
            self._suspect(first, last, error)
            raise RetryTransaction from None
        self._condemned.pop(first.serial, None)
        tx.host.bookmarks = msgspec.json.encode(self._marks).decode()

    def _suspect(self, first: Claimed, last: int, error: Exception) -> None:
        """Some job breaks the transaction that it is in. Find its file, and reject that."""
        self._storing = False
        if first.serial > self._suspects:
            self._suspects = last
            return
        cause = f"{type(error).__name__}: {error}"[:500]
        self._log.error("jobs cannot be stored", file=rejected.shown(first.name), error=cause)
        reason = f"this job, or one beside it, cannot be stored; please report that: {cause}"
        self._condemned[first.serial] = Rejection(reason)

    def _read(self, alone: bool) -> Pieces:
        assert self._marks
        pieces: Pieces = []
        for index, lane in enumerate(self._lanes):
            jobs = size = 0
            while lane and jobs < MOST_JOBS and size < WHOLE_FILE and not (alone and pieces):
                reading = lane[0]
                self._marks[index] = mark = reading.mark
                before, bad = reading.offset, 0
                while True:
                    piece = reading.next_piece()
                    pieces.append((reading, piece))
                    jobs += len(piece.requests)
                    if mark.position is None or reading.file.size > WHOLE_FILE:
                        break
                    bad += list(map(type, piece.requests)).count(Rejection)
                    if bad > MOST_JOBS:  # each is slow to explain
                        break
                size += reading.offset - before
                if mark.position is None:
                    lane.popleft()
        if alone and (verdict := self._condemned.get(pieces[0][0].file.serial)):
            for _, piece in pieces:
                piece.requests = [verdict] * len(piece.requests)
        return pieces

    def _store(self, tx: Transaction, pieces: Pieces) -> None:
        for reading, piece in pieces:
            file = reading.file
            if file.serial <= self._foreseen and file.size <= WINDOW and len(piece.requests) == 1:
                request = piece.requests[0]
                if type(request) is Request and request.id is None:
                    request.id = id_at(file.serial, tx.host_id)
        skew = tx.now - self._began if tx.db.shared else 0  # a file's time is by this host's clock
        sent = [(p.requests, each.source, each.file.dropped_at + skew) for each, p in pieces]
        validated = validate(self._validator, sent)
        users = (each.file.dropped_by for each, piece in pieces for _ in piece.requests)
        for job, user in zip(validated.results, users, strict=True):
            if isinstance(job, Job):
                job.dropped_by = user
        results, start = store(tx, validated), 0
        faults: dict[Reading, list[Fault]] = {}
        answers: list[tuple[Rejection, Reading]] = []
        all_good = Rejection not in set(map(type, results))
        for reading, piece in pieces:
            count = len(piece.requests)
            reading.mark.good += count
            for index, result in enumerate(() if all_good else results[start : start + count]):
                if isinstance(result, Rejection):
                    reading.mark.good -= 1
                    faults.setdefault(reading, []).append((piece.span(index), result.reason))
                    if result.reply:
                        answers.append((result, reading))
            start += count
        finished = [each for each in dict(pieces) if each.mark.position is None]
        for reading in finished:
            if not reading.mark.good and not reading.file.start:
                empty = [] if reading.mark.journal_size else [((1, 0, 0), "the file holds no job")]
                faults.setdefault(reading, empty)
        if faults:
            self._note(faults, answers, tx.now)
        for reading in finished:
            (self._faulty if reading.mark.journal_size else self._clean).append(reading.file)

    def _note(
        self,
        faults: dict[Reading, list[Fault]],
        answers: list[tuple[Rejection, Reading]],
        now: float,
    ) -> None:
        # On a full disk the good files must get past these: taking them in is what makes room.
        self._postponed = {reading.file.serial for reading in faults}
        for reading, found in faults.items():
            reading.note(found)
        assert self._catalog
        folder = ReplyFolder(self._catalog)
        for rejection, reading in answers:
            write = folder.write_conflict if rejection.id_taken else folder.write_record
            with contextlib.suppress(IsADirectoryError):
                write(record_of_rejection(rejection, reading.source, now), reading.file.dropped_by)
        sync_journals([reading.file for reading in faults])
        self._postponed.clear()

    def committed(self) -> None:
        self._sitting_out = False
        if self._storing:
            self._storing = self.backed_up = False
        if self._clean or self._faulty:
            self._cleanup.stored(self._courier.take_over(self._clean), self._faulty)
            self._clean, self._faulty = [], []

    def failed(self) -> None:
        self._courier.dismiss()
        # New jobs may be what does not fit, so outcomes and retention get a turn without them.
        self._sitting_out = True
        if self._storing:
            self.backed_up, self._retry_at = True, time.monotonic() + _PAUSE
        self._marks, self._storing, self._clean, self._faulty = None, False, [], []
        for lane in self._lanes:
            lane.clear()

    def lingering(self) -> list[str]:
        """Names in `incoming/` that will never be taken."""
        return [rejected.shown(name) for name in (*self.watcher.lingering, *self._cleanup.stuck())]
