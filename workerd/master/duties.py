"""The keeper's smaller duties: timers, retention, replies, and callers who wait for an end."""

import heapq
import itertools
import math
import time
from collections.abc import Callable
from functools import partial

from workerd.core.job import Job
from workerd.core.record import record_of
from workerd.linux.libc import sync_file_system
from workerd.master.duty import Duty
from workerd.master.janitor import Janitor
from workerd.spool import replies
from workerd.spool.watch import SCAN_PERIOD
from workerd.store import retention, rows, stop
from workerd.store.transaction import Transaction


class Timers(Duty):
    """Delays, retries, expiry and parents' timeouts. Only the next one is held in memory."""

    def __init__(self) -> None:
        self._next: float | None = 0.0  # by the store's clock
        self._offset = 0.0

    def wait(self) -> float:
        # By the wall clock, which the slow scan makes us look at again if it is stepped.
        return math.inf if self._next is None else self._next - time.time() - self._offset

    def before_claim(self, tx: Transaction) -> None:
        if self._next is not None and self._next <= tx.now:
            stop.fire_timers(tx)

    def after_claim(self, tx: Transaction) -> None:
        self._next = stop.next_timer(tx)
        self._offset = tx.now - time.time() if tx.db.shared else 0.0

    def failed(self) -> None:
        self._next = 0.0


class Retention(Duty):
    def __init__(self, janitor: Janitor) -> None:
        self._janitor = janitor
        self._due = time.monotonic() + 1
        self._after = 0

    def wait(self) -> float:
        return self._due - time.monotonic()

    def before_claim(self, tx: Transaction) -> None:
        if self.wait() > 0:
            return
        self._after = retention.prune(tx, self._after)
        if not self._after:
            kept, spool = tx.catalog.retention, tx.catalog.spool
            self._due = time.monotonic() + retention.sweep_period(kept)
            self._janitor.add(partial(replies.remove_older, f"{spool}/replies", kept.replies))
            self._janitor.add(partial(replies.remove_older, f"{spool}/rejected", kept.rejected))


class Replies(Duty):
    """Brings `replies/` up to date. A reply stays owed in the store until its file is on disk."""

    _CHUNK = 1000

    def __init__(self, spool: str, janitor: Janitor) -> None:
        self._spool, self._janitor = spool, janitor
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
            tx.db.run(f"DELETE FROM replies WHERE turn <= ? AND {own}", self._cleared, tx.home)
        if now >= self._sync_at:
            self._sync_at, self._due = math.inf, min(self._due, now + SCAN_PERIOD)
            self._janitor.add(partial(self._sync, self._written))
        if self.problem and now < self._due:
            return
        tx.flush()
        query = f"SELECT turn, seq FROM replies WHERE turn > ? AND {own} ORDER BY turn LIMIT ?"
        owed = tx.db.rows(query, self._written, tx.home, self._CHUNK)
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


class Waits(Duty):
    """Tells callers when a job has ended, or that their time is up."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[int, Callable[[bool], object]]] = {}
        self._unchecked: list[str] = []
        self._deadlines: list[tuple[float, int, str]] = []
        self._order = itertools.count()
        self._ended: list[str] = []

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, id: str, seconds: float, then: Callable[[bool], object]) -> None:
        key = next(self._order)
        self._waiting.setdefault(id, {})[key] = then
        self._unchecked.append(id)
        heapq.heappush(self._deadlines, (time.monotonic() + seconds, key, id))

    def wait(self) -> float:
        if not self._waiting:
            self._deadlines.clear()
        return self._deadlines[0][0] - time.monotonic() if self._deadlines else math.inf

    def after_claim(self, tx: Transaction) -> None:
        if not self._waiting:
            return
        self._ended = [id for id in tx.finished if id in self._waiting]
        if ids := list(self._waiting) if tx.db.shared else self._unchecked:
            tx.flush()
            query = "SELECT id FROM jobs WHERE id IN ? AND finished_at IS NOT NULL"
            self._ended += [id for (id,) in tx.db.rows(query, ids)]

    def committed(self) -> None:
        for id in self._ended:
            for then in self._waiting.pop(id, {}).values():
                then(True)
        self._ended, self._unchecked = [], []
        self._expire()

    def failed(self) -> None:
        self._ended, self._unchecked = [], list(self._waiting)
        self._expire()

    def _expire(self) -> None:
        while self._deadlines and self._deadlines[0][0] <= time.monotonic():
            _, key, id = heapq.heappop(self._deadlines)
            if then := self._waiting.get(id, {}).pop(key, None):
                then(False)
                if not self._waiting[id]:
                    del self._waiting[id]
