"""The part of the writer that works off the chores that earlier transactions have left."""

import math

from workerd.master.writer.part import Part
from workerd.store.jobs import after_end, chores
from workerd.store.jobs.transaction import Transaction


class StoredChores(Part):
    def __init__(self) -> None:
        self._more = True

    def wait(self) -> float:
        return 0 if self._more else math.inf

    def begin(self, tx: Transaction) -> None:
        self._isolate(tx)

    def before_claim(self, tx: Transaction) -> None:
        stored = chores.oldest(tx.db)
        self._more = stored is not None
        if stored is None:
            return
        chosen, refused = self.isolation.choose(str(stored.kind), list(stored.turns))
        for seq, cause in refused.items():
            after_end.give_up(tx, stored, seq, cause)
        if chosen:
            after_end.resume(tx, stored, chosen, chores.Allowance())
            self._isolate(tx)

    def _isolate(self, tx: Transaction) -> None:
        """During a search new chores are only stored, so that none is blamed on its cause."""
        if self.isolation.searching:
            tx.chores.allowance.rounds = 0

    def after_claim(self, tx: Transaction) -> None:
        self._more |= bool(tx.chores)

    def failed(self) -> None:
        self._more = True
