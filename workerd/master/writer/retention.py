"""The part of the writer that removes what has been kept long enough."""

import time
from collections import deque
from functools import partial
from typing import NamedTuple

from workerd.core import catalog
from workerd.core.events import ERROR, Event
from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.part import Part
from workerd.spool import replies
from workerd.store.jobs import refusals, retention
from workerd.store.jobs.tenant_limits import forget_idle_tenants
from workerd.store.jobs.transaction import Transaction

_LONGEST_SKIP = 600.0


class _Quiet(NamedTuple):
    """A range of seqs with nothing to remove for a while, such as a backlog of delayed jobs."""

    after: int
    through: int
    until: float


class Retention(Part):
    def __init__(self, file_thread: FileThread) -> None:
        self._file_thread = file_thread
        self._settings: catalog.Retention | None = None
        self._due = time.monotonic() + 1
        self._after = 0  # how far this sweep has come
        self._ahead: deque[_Quiet] = deque()
        self._behind: list[_Quiet] = []

    def wait(self) -> float:
        return self._due - time.monotonic()

    def before_claim(self, tx: Transaction) -> None:
        if tx.catalog.retention != self._settings:
            if self._settings:
                self._due = 0
                self._after = 0
            self._settings = tx.catalog.retention
            self._forget_quiet_ranges()
        if self.wait() > 0:
            return
        chosen, refused = self.isolation.choose("sweep", [0], lasting=False)
        if refused:
            tx.events.append(Event(ERROR, "old jobs cannot be removed", {"error": refused[0]}))
        if refused or (chosen and self._sweep_on(tx)):
            self._finish_sweep(tx)

    def _sweep_on(self, tx: Transaction) -> bool:
        """Returns whether the sweep has reached its end."""
        through = self._pass_quiet_ranges(tx.now)
        chunk = retention.prune(tx, self._after, through)
        if chunk.young or chunk.last == retention.LAST_SEQ:
            return True
        if chunk.removed < retention.CHUNK / 2:
            until = retention.worth_a_look_at(tx, self._after, chunk.last)
            self._behind.append(_Quiet(self._after, chunk.last, min(until, tx.now + _LONGEST_SKIP)))
        self._after = chunk.last
        return False

    def _pass_quiet_ranges(self, now: float) -> int:
        """Returns the seq at which the next one begins."""
        while self._ahead:
            quiet = self._ahead[0]
            if now < quiet.until <= now + _LONGEST_SKIP:  # the clock may have been set back
                if quiet.after > self._after:
                    return quiet.after
                self._behind.append(quiet)
                self._after = max(self._after, quiet.through)
            self._ahead.popleft()
        return retention.LAST_SEQ

    def _finish_sweep(self, tx: Transaction) -> None:
        forget_idle_tenants(tx)
        refusals.forget_old(tx)
        self._after = 0
        self._ahead, self._behind = deque(self._behind), []
        kept, spool = tx.catalog.retention, tx.catalog.spool
        self._due = time.monotonic() + retention.sweep_period(kept)
        if spool:
            self._file_thread.add(partial(replies.remove_older, f"{spool}/replies", kept.replies))
            self._file_thread.add(partial(replies.remove_older, f"{spool}/rejected", kept.rejected))

    def after_claim(self, tx: Transaction) -> None:
        if tx.ended_early:
            self._forget_quiet_ranges()

    def failed(self) -> None:
        self._forget_quiet_ranges()

    def _forget_quiet_ranges(self) -> None:
        self._ahead.clear()
        self._behind.clear()
