"""The part of the writer that fires timers."""

import math
import time

from workerd.master.writer.part import Part
from workerd.store.jobs import timers
from workerd.store.jobs.abandon import abandon, reason_for
from workerd.store.jobs.transaction import Transaction


class Timers(Part):
    """Delays, retries, expiry and parents' timeouts. Only the next one is held in memory."""

    def __init__(self) -> None:
        self._next: float | None = 0.0  # by the store's clock
        self._offset = 0.0

    def wait(self) -> float:
        # By the wall clock, which the slow scan makes us look at again if it is stepped.
        return math.inf if self._next is None else self._next - time.time() - self._offset

    def before_claim(self, tx: Transaction) -> None:
        if self._next is not None and self._next <= tx.now:
            chosen, refused = self.isolation.choose("timer", timers.due_timers(tx))
            timers.fire_timers(tx, chosen)
            for seq, cause in refused.items():
                abandon(tx, seq, reason_for("what its timer brings", cause))

    def after_claim(self, tx: Transaction) -> None:
        self._next = timers.next_timer(tx)
        self._offset = tx.now - time.time() if tx.db.shared else 0.0

    def failed(self) -> None:
        self._next = 0.0
