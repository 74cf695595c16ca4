"""The writer's step that keeps `replies/` up to date."""

import math
import time
from functools import partial

from workerd.core.job import Job
from workerd.core.record import record_of
from workerd.linux.libc import sync_file_system
from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.step import Step
from workerd.spool import replies
from workerd.spool.watch import SCAN_PERIOD
from workerd.store.db import rows
from workerd.store.jobs.transaction import Transaction


class Replies(Step):
    """Brings `replies/` up to date. A reply stays owed in the store until its file is on disk."""

    _CHUNK = 1000

    def __init__(self, spool: str, file_thread: FileThread) -> None:
        self._spool, self._file_thread = spool, file_thread
        self.problem = ""
        self.closing = False
        self._written = self._synced = self._cleared = self._selected = 0  # turns
        self._sync_at = math.inf
        self._due = 0.0
        self._jobs: list[Job] = []
        self._stale: list[str] = []
        self._running: dict[int, int] = {}  # by seq, the attempt that a state file shows

    def wait(self) -> float:
        return min(self._due, self._sync_at) - time.monotonic()

    def after_claim(self, tx: Transaction) -> None:
        self._stale = tx.stale_replies
        if self.closing and self._written > self._synced:
            self._sync(self._written)
        # With one host, every reply is ours, even if the spool has been replaced since.
        now, own = time.monotonic(), "home = ?" if tx.db.shared else "? IS NOT NULL"
        if self._synced > self._cleared:
            self._cleared = self._synced
            tx.db.run(f"DELETE FROM replies WHERE turn <= ? AND {own}", self._cleared, tx.host_id)
        if now >= self._sync_at:
            self._sync_at, self._due = math.inf, min(self._due, now + SCAN_PERIOD)
            self._file_thread.add(partial(self._sync, self._written))
        if self.problem and now < self._due:
            return
        tx.flush()
        query = f"SELECT turn, seq FROM replies WHERE turn > ? AND {own} ORDER BY turn LIMIT ?"
        owed = tx.db.rows(query, self._written, tx.host_id, self._CHUNK)
        if now >= self._due:
            self._due = math.inf
        if owed:
            jobs = tx.load(seq for _, seq in owed)
            self._jobs, self._selected = rows.with_args(tx.db, jobs), owed[-1][0]
            self._due = 0 if len(owed) == self._CHUNK else self._due

    def _sync(self, written: int) -> None:
        sync_file_system(self._spool)
        self._synced = written

    def committed(self) -> None:
        for id in self._stale:
            replies.remove(self._spool, f"{id}.json")
        jobs, self._jobs = self._jobs, []
        try:
            for job in jobs:
                if job.finished_at:
                    replies.write_record(self._spool, record_of(job))
                    self._running.pop(job.seq, None)
                    if job.progress:
                        replies.remove(self._spool, f"{job.id}.progress")
                else:
                    self._show_state(job)
                    replies.remove(self._spool, f"{job.id}.json")
                    if job.progress:
                        replies.write_progress(self._spool, job.id, job.progress)
        except OSError as error:
            self.problem, self._due = f"replies cannot be written: {error}", time.monotonic() + 0.5
            return
        if jobs:
            self.problem, self._written = "", self._selected
            self._sync_at = min(self._sync_at, time.monotonic() + SCAN_PERIOD)

    def _show_state(self, job: Job) -> None:
        """Not again for each report of progress, since a record holds the arguments."""
        running = job.state == "running"
        if self._running.pop(job.seq, None) != job.attempts or not running:
            replies.write_state(self._spool, record_of(job))
        if running:
            self._running[job.seq] = job.attempts

    def failed(self) -> None:
        self._jobs, self._cleared, self._due = [], 0, 0
