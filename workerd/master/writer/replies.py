"""The part of the writer that keeps `replies/` up to date."""

import math
import time
from functools import partial

from workerd.core.catalog import Catalog
from workerd.core.job import Job, State
from workerd.core.record import Record
from workerd.linux.libc import sync_file_system
from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.part import Part
from workerd.spool.replies import ReplyFolder
from workerd.store.jobs import replies
from workerd.store.jobs.transaction import Transaction

_MOST_REPLIES = 1000  # for one transaction
_SYNC_PERIOD = 10.0
_PAUSE = 0.5


class Replies(Part):
    """A reply stays owed in the store until its file is on disk."""

    def __init__(self, catalog: Catalog, file_thread: FileThread) -> None:
        self._folder = ReplyFolder(catalog)
        self._spool = catalog.spool
        self._file_thread = file_thread
        self.problem = ""
        self.closing = False
        # The last turn that has come each step of the way:
        self._written = 0
        self._synced = 0
        self._forgotten = 0
        self._sync_at = math.inf
        self._due = 0.0
        self._owed: replies.Owed | None = None
        self._stale: list[str] = []
        self._running: dict[int, int] = {}  # by seq, the attempt that a state file shows

    def wait(self) -> float:
        return min(self._due, self._sync_at) - time.monotonic()

    def after_claim(self, tx: Transaction) -> None:
        self._folder = ReplyFolder(tx.catalog)
        self._stale = tx.stale_replies
        if self._synced > self._forgotten:
            self._forgotten = self._synced
            replies.forget(tx, self._forgotten)
        now = time.monotonic()
        if now >= self._sync_at:
            self._sync_at = math.inf
            self._due = min(self._due, now + _SYNC_PERIOD)
            self._file_thread.add(partial(self._sync, self._written))
        if self.problem and now < self._due:
            return
        self._owed = replies.owed(tx, self._written, _MOST_REPLIES)
        if self._owed.more:
            self._due = 0
        elif now >= self._due:
            self._due = math.inf

    def _sync(self, written: int) -> None:
        sync_file_system(self._spool)
        self._synced = written

    def committed(self) -> None:
        for id in self._stale:
            self._folder.remove(f"{id}.json")
        try:
            self._write_owed()
            if self.closing and self._written > self._synced:
                self._sync(self._written)
        except OSError as error:
            self.problem = f"replies cannot be written: {error}"
            self._due = time.monotonic() + _PAUSE

    def _write_owed(self) -> None:
        owed, self._owed = self._owed, None
        if not owed or not owed.last_turn:
            return
        for job, record in owed.replies:
            if job.finished_at:
                self._show_end(job, record)
            else:
                self._show_state(job, record)
        self.problem = ""
        self._written = owed.last_turn
        self._sync_at = min(self._sync_at, time.monotonic() + _SYNC_PERIOD)

    def _show_end(self, job: Job, record: Record) -> None:
        self._folder.write_record(record, job.dropped_by)
        self._running.pop(job.seq, None)
        if job.progress:
            self._folder.remove(f"{job.id}.progress")

    def _show_state(self, job: Job, record: Record) -> None:
        """The record is not written again for each report of progress: it holds the arguments."""
        running = job.state == State.RUNNING
        shown_attempt = self._running.pop(job.seq, None)
        if not running or shown_attempt != job.attempts:
            self._folder.write_state(record, job.dropped_by)
        if running:
            self._running[job.seq] = job.attempts
        self._folder.remove(f"{job.id}.json")
        if job.progress:
            self._folder.write_progress(job.id, job.progress, job.dropped_by)

    def failed(self) -> None:
        self._owed = None
        self._forgotten = 0
        self._due = 0
