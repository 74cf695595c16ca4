"""The part of the writer that has cycles looked for, in a thread of their own, and breaks them."""

import math
import time
from contextlib import closing, suppress
from threading import Thread

from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError
from workerd.master.writer.part import Part
from workerd.store import open_database
from workerd.store.jobs import chores, cycles
from workerd.store.jobs.cycles import Deadlock
from workerd.store.jobs.transaction import Transaction

_SHORTEST_PAUSE = 1.0  # between two searches
_PAUSE_FACTOR = 10  # ... and in proportion to the length of the last
_POLL = 0.05


class Cycles(Part):
    def __init__(self) -> None:
        self._suspected = True  # a wait has begun that could close one
        self._search: _Search | None = None
        self._search_at = 0.0
        self._found: list[Deadlock] = []
        self._broken: set[int] = set()  # by this transaction

    def wait(self) -> float:
        if self._found:
            return 0
        if self._search:
            return _POLL if self._search.is_alive() else 0
        return self._search_at - time.monotonic() if self._suspected else math.inf

    def before_claim(self, tx: Transaction) -> None:
        if self._search and not self._search.is_alive():
            search, self._search = self._search, None
            self._found = search.found or []
            self._suspected |= search.found != []
            pause = max(_SHORTEST_PAUSE, _PAUSE_FACTOR * search.seconds)
            self._search_at = time.monotonic() + pause
        if self._found:
            next_ones = {each.waiter: each for each in self._found[: chores.MOST_JOBS]}
            chosen, refused = self.isolation.choose("cycle", list(next_ones), lasting=False)
            cycles.break_up(tx, [next_ones[seq] for seq in chosen])
            self._broken = {*chosen, *refused}
        elif self._suspected and not self._search and time.monotonic() >= self._search_at:
            self._search_at = time.monotonic() + _SHORTEST_PAUSE
            if cycles.any_parent_waits(tx):
                self._search = _Search(tx.catalog)
                self._search.start()
            self._suspected = False

    def after_claim(self, tx: Transaction) -> None:
        self._suspected |= tx.may_close_cycle

    def committed(self) -> None:
        if self._broken:
            self._found = [each for each in self._found if each.waiter not in self._broken]
            self._broken = set()

    def failed(self) -> None:
        self._broken = set()


class _Search(Thread):
    def __init__(self, catalog: Catalog) -> None:
        super().__init__(name="cycles", daemon=True)
        self._catalog = catalog
        self.found: list[Deadlock] | None = None  # None if the store could not be read
        self.seconds = 0.0

    def run(self) -> None:
        began = time.monotonic()
        with (
            suppress(StoreError),
            closing(open_database(self._catalog, write=False)) as db,
            db.reading(),
        ):
            self.found = cycles.find(db)
        self.seconds = time.monotonic() - began
