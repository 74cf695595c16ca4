"""The part of the writer that notices when the store has forgotten what this host committed."""

import threading
from collections.abc import Callable
from functools import partial

from workerd.core.events import WARNING, Event
from workerd.master.writer.part import Part
from workerd.store.cluster import rewind
from workerd.store.jobs.hosts import Host
from workerd.store.jobs.transaction import Transaction

# Has the pools end these jobs, and calls back once they have gone.
Disown = Callable[[set[int], Callable[[], object]], object]


class Reconcile(Part):
    """It compares in every transaction: behind a pooler, a failover breaks no connection."""

    def __init__(self, disown: Disown, wake_writer: Callable[[], object]) -> None:
        self._wake_writer = wake_writer
        self._disown = disown
        self._committed: Host | None = None
        self._current: Host | None = None
        self._disowning: list[threading.Event] = []

    def begin(self, tx: Transaction) -> None:
        self._current = stored = tx.host
        committed = self._committed
        if committed is None:
            return
        if stored.held == committed.held and stored.background == committed.background:
            return
        if seqs := rewind.unknown_to_store(stored, committed):
            gone = threading.Event()
            self._disowning.append(gone)
            self._disown(seqs, partial(self._on_gone, gone))
        if count := rewind.take_back_ended(tx, committed):
            message = "the store has lost commits; the jobs that they ended are taken back"
            tx.events.append(Event(WARNING, message, {"jobs": count}))

    def _on_gone(self, gone: threading.Event) -> None:
        """In the loop's thread."""
        gone.set()
        self._wake_writer()

    def allows_claims(self) -> bool:
        """A job that is being ended here must not be claimed again meanwhile."""
        self._disowning = [gone for gone in self._disowning if not gone.is_set()]
        return not self._disowning

    def committed(self) -> None:
        self._committed = self._current
