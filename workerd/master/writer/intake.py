"""Take jobs in from the spool: claim a file, store its jobs, and only then remove it.

Files are claimed, read and checked between transactions. A transaction only stores the jobs.
"""

import math
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.core.ids import id_at
from workerd.core.job import Job
from workerd.core.validate import Validator
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.writer.claimed_files import MOST_FILES, ClaimedFiles
from workerd.master.writer.file_batch import FileBatch, lone_request
from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.part import Part
from workerd.master.writer.rejection_replies import RejectionReplies
from workerd.master.writer.spool_cleanup import SpoolCleanup
from workerd.spool import bookmarks, claims, rejected
from workerd.spool.incoming import Incoming
from workerd.spool.pickup import Stranded
from workerd.spool.reading import Portion
from workerd.spool.replies import ReplyFolder
from workerd.store.jobs.abandon import reason_for
from workerd.store.jobs.transaction import Transaction

_PAUSE = 0.5  # after an error
_POLL = 0.01  # while the file thread is waited for


class State(Enum):
    """In the order of their coming. A failed transaction or a spool error leads back to LOST."""

    LOST = auto()  # only the store knows how far the claimed files have got
    ASKING = auto()  # the open transaction has read that
    RESUMING = auto()  # it has committed, so the claims can be taken up
    READY = auto()  # for the next batch
    PREPARED = auto()  # a batch waits for a transaction
    STORING = auto()  # the batch is in the open transaction, and READY comes next


class _Store(NamedTuple):
    """What the last transaction told of the store."""

    catalog: Catalog
    validator: Validator
    host_id: str = ""
    clock_offset: float | None = None  # its time less the monotonic clock, if it has its own
    bookmarks: str = ""

    def skew(self) -> float:
        """Its time less this host's."""
        if self.clock_offset is None:
            return 0.0
        return self.clock_offset + time.monotonic() - time.time()


class _Trouble:
    """What has gone wrong in the spool of late."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._text = ""
        self._at = -math.inf
        self._retry_at = 0.0

    @property
    def problem(self) -> str:
        """Whatever fails is tried again within a pause, so silence means that it has passed."""
        return self._text if time.monotonic() < self._at + 3 * _PAUSE else ""

    @property
    def pause_left(self) -> float:
        return self._retry_at - time.monotonic()

    def report(self, error: Exception) -> None:
        if not self.problem:
            self._log.error("the spool cannot be used; files wait", error=str(error))
        self._text = str(error)
        self._at = time.monotonic()

    def pause(self) -> None:
        self._retry_at = time.monotonic() + _PAUSE


class Intake(Part):
    def __init__(
        self,
        catalog: Catalog,
        repair: Callable[[], None],
        file_thread: FileThread,
        log: Log,
        metrics: Metrics,
    ) -> None:
        self.open = True  # the loop closes it at a stop
        self.backed_up = False  # the store has refused the jobs that are next
        self._state = State.LOST
        self._repair = repair
        self._file_thread = file_thread
        self._cleanup = SpoolCleanup(catalog.spool, self._rescan, file_thread, log, metrics)
        self._incoming = Incoming(catalog.spool, repair, self._cleanup.refuse)
        self._files = ClaimedFiles(self._cleanup, file_thread)
        self._replies = RejectionReplies([])
        self._trouble = _Trouble(log)
        self._store = _Store(catalog, Validator(catalog))
        self._batch: FileBatch | None = None
        self._foreseen = 0  # files up to this serial may have had a head start

    @property
    def problem(self) -> str:
        return self._trouble.problem

    def fileno(self) -> int | None:
        """It turns readable when something happens in `incoming/`."""
        return self._incoming.watcher.fileno()

    def lingering(self) -> list[str]:
        """Names in `incoming/` that will never be taken."""
        names = [*self._incoming.watcher.lingering, *self._cleanup.stuck()]
        return list(map(rejected.shown, names))

    def _rescan(self) -> None:
        self._incoming.watcher.rescan()

    def wait(self) -> float:
        if not self.open:
            return math.inf
        if self._trouble.pause_left > 0:
            return self._trouble.pause_left
        if self._state is not State.READY:
            return 0
        if self._is_held_up():
            return _POLL
        if self._files.can_go_on():
            return 0
        waits = [_POLL if self._files else math.inf]
        if len(self._files) < MOST_FILES:
            waits.append(self._incoming.watcher.wait())
        if self._replies.owed or self._file_thread.problem:
            waits.append(_PAUSE)
        return min(waits)

    def _is_held_up(self) -> bool:
        """By work that earlier batches have left."""
        files, replies = self._files, self._replies
        return self._file_thread.is_behind or files.has_too_many_faults or replies.are_too_many

    # Between transactions

    def prepare(self) -> bool:
        """Returns whether a transaction is needed."""
        may_work = self.open and self._trouble.pause_left <= 0
        try:
            if may_work and self._state is State.RESUMING:
                self._resume()
            if self._state is State.READY:
                self._files.collect_journals()
                self._write_replies()
            if may_work and self._state is State.READY and self.isolation.searching:
                self._read()  # the same files as in the transaction that was spoilt
            elif may_work and self._state is State.READY and not self._is_held_up():
                self._claim()
                self._read()
            else:
                self._incoming.watcher.read_events()
        except (OSError, WorkerdError, Stranded) as error:
            self._trouble.report(error)
            self._trouble.pause()
            self._incoming.watcher.start_over()
            self._state = State.LOST
            return False
        return may_work and self._state in (State.LOST, State.PREPARED)

    def _resume(self) -> None:
        self._repair()
        pickup = self._incoming.pickup
        files = claims.left_over(pickup.folder)
        stored = bookmarks.decode(self._store.bookmarks, files)
        pickup.serial = max(pickup.serial, stored.last, *(file.serial for file in files))
        self._foreseen = pickup.serial
        self._replies = RejectionReplies(stored.answers)
        self._files.resume(files, stored, pickup)
        self._state = State.READY

    def _write_replies(self) -> None:
        if not self._replies.owed:
            return
        try:
            self._replies.write(ReplyFolder(self._store.catalog))
        except OSError as error:
            self._trouble.report(error)
            if isinstance(error, FileNotFoundError):
                self._rescan()

    def _claim(self) -> None:
        room = MOST_FILES - len(self._files)
        self._files.add(self._incoming.claim(room, self._store.validator, self._trouble.report))

    def _read(self) -> None:
        store = self._store
        self._files.locking_tasks = store.validator.locking_tasks
        portions = list(self._files.portions(store.catalog, self.isolation.searching))
        if not portions:
            self.backed_up = False
        elif portions := self._isolate(portions):
            self._make_ids_from_claims(portions)
            self._batch = FileBatch(portions, store.validator, store.skew())
            self._incoming.look_ahead.observe(self._batch.jobs())
            self._state = State.PREPARED

    def _isolate(self, portions: list[Portion]) -> list[Portion]:
        """Asked before the jobs are checked, since that too may fail or take all memory."""
        by_serial = {portion.reading.file.serial: portion for portion in portions}
        # A lone job should start soon. If it kills the master, the next one takes note of it.
        is_new_and_lone = len(portions) == 1 and min(by_serial) > self._foreseen
        lasting = not (is_new_and_lone and lone_request(portions[0]))
        chosen, refused = self.isolation.choose("file", list(by_serial), lasting)
        for serial, cause in refused.items():
            by_serial[serial].reject_all(reason_for("this job, or one beside it,", cause))
        return [by_serial[serial] for serial in (*chosen, *refused)]

    def _make_ids_from_claims(self, portions: list[Portion]) -> None:
        """A job that may start before its commit must come back under the same id after a crash."""
        if len(portions) == 1:
            self._foreseen = max(self._foreseen, portions[0].reading.file.serial)
        for portion in portions:
            serial = portion.reading.file.serial
            request = lone_request(portion) if serial <= self._foreseen else None
            if request and request.id is None:
                request.id = id_at(serial, self._store.host_id)

    def lone_job(self, catalog: Catalog) -> Job | None:
        """The job that the next transaction will store, if it stores just one."""
        if self._state is not State.PREPARED or catalog is not self._store.catalog:
            return None
        assert self._batch
        if len(self._batch.portions) != 1 or not lone_request(self._batch.portions[0]):
            return None
        job = next(self._batch.jobs(), None)
        return replace(job) if job else None

    # In the transaction

    def before_claim(self, tx: Transaction) -> None:
        self._learn_from(tx)
        if self._state is State.LOST:
            # The commit that we are to trust may never have been synced. A write of ours does it.
            tx.numbers(1)
            self._state = State.ASKING
        elif self._state is State.PREPARED:
            assert self._batch
            self._state = State.STORING
            self._files.begin_storing(self._batch.portions)
            self._replies.owed += self._batch.store(tx)

    def _learn_from(self, tx: Transaction) -> None:
        validator = self._store.validator
        is_first = not self._store.host_id
        if is_first or tx.catalog is not self._store.catalog:
            validator = Validator(tx.catalog)
            self._cleanup.use_catalog(validator)
            if self._state is State.PREPARED:  # the batch is read again, under this catalog
                self._state = State.READY
        self._incoming.pickup.largest = tx.catalog.limits.file
        offset = tx.clock_offset if tx.db.shared else None
        self._store = _Store(tx.catalog, validator, tx.host_id, offset, tx.host.bookmarks)

    def after_claim(self, tx: Transaction) -> None:
        if self._state in (State.READY, State.STORING):
            self._replies.drop(tx.stale_replies)
            stored = self._files.bookmarks()
            stored.answers = self._replies.owed
            tx.host.bookmarks = bookmarks.encode(stored)

    def committed(self) -> None:
        if self._state is State.ASKING:
            self._state = State.RESUMING
        elif self._state is State.STORING:
            self._state = State.READY
            self.backed_up = False
            self._files.committed()
            self._write_replies()
        self._batch = None

    def failed(self) -> None:
        if self._state is State.STORING and not self.isolation.searching:
            # New jobs may be what does not fit, so outcomes and retention get turns without them.
            self.backed_up = True
            self._trouble.pause()
        self._state = State.LOST
        self._batch = None
