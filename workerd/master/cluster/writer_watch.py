"""Tells the heartbeat whether the writer is stuck, as on a hung disk. Its host is then no use."""

import time

from workerd.master.writer.writer import Writer
from workerd.store.db.postgres.database import Postgres


class WriterWatch:
    def __init__(self, writer: Writer, db: Postgres) -> None:
        self._writer = writer
        self._db = db
        self._cpu_seconds = 0.0

    @property
    def label(self) -> str:
        return self._db.writer

    def has_moved(self) -> bool:
        """Since the last call. A writer that waits for the server keeps asking after it."""
        thread = self._writer.thread
        if not self._db.reachable:
            return False
        if self._writer.busy_since is None or thread.ident is None or not thread.is_alive():
            return True
        before = self._cpu_seconds
        self._cpu_seconds = time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
        return self._cpu_seconds > before
