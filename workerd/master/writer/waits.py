"""The part of the writer that serves callers who wait for a job's end."""

import time
from collections.abc import Callable

from workerd.master.timer_heap import Timer, TimerHeap
from workerd.master.writer.part import Part
from workerd.store.db import rows
from workerd.store.jobs.transaction import Transaction


class Waits(Part):
    """Tells callers when a job has ended, or that their time is up."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[Timer, Callable[[bool], object]]] = {}
        self._unchecked: list[str] = []
        self._deadlines = TimerHeap()
        self._ended: list[str] = []

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, id: str, seconds: float, then: Callable[[bool], object]) -> None:
        deadline: Timer = self._deadlines.later(seconds, lambda: self._expire(id, deadline))
        self._waiting.setdefault(id, {})[deadline] = then
        self._unchecked.append(id)

    def wait(self) -> float:
        return self._deadlines.next_due() - time.monotonic()

    def after_claim(self, tx: Transaction) -> None:
        if not self._waiting:
            return
        self._ended = [id for id in tx.finished if id in self._waiting]
        if ids := list(self._waiting) if tx.db.shared else self._unchecked:
            self._ended += rows.ended_among(tx.db, ids)

    def committed(self) -> None:
        for id in self._ended:
            for deadline, then in self._waiting.pop(id, {}).items():
                deadline.cancel()
                then(True)
        self._ended, self._unchecked = [], []
        self._deadlines.run_due()

    def failed(self) -> None:
        self._ended, self._unchecked = [], list(self._waiting)
        self._deadlines.run_due()

    def _expire(self, id: str, deadline: Timer) -> None:
        deadline.cancel()  # its callback refers to it, which would keep it in memory
        then = self._waiting[id].pop(deadline)
        if not self._waiting[id]:
            del self._waiting[id]
        then(False)
