"""The writer's step that removes what has been kept long enough."""

import time
from functools import partial

from workerd.master.writer.file_thread import FileThread
from workerd.master.writer.step import Step
from workerd.spool import replies
from workerd.store.jobs import retention
from workerd.store.jobs.transaction import Transaction


class Retention(Step):
    def __init__(self, file_thread: FileThread) -> None:
        self._file_thread = file_thread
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
            self._file_thread.add(partial(replies.remove_older, f"{spool}/replies", kept.replies))
            self._file_thread.add(partial(replies.remove_older, f"{spool}/rejected", kept.rejected))
