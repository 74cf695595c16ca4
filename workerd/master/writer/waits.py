"""The part of the writer that serves callers who wait for a job's end."""

import heapq
import itertools
import math
import time
from collections.abc import Callable

from workerd.master.writer.part import Part
from workerd.store.db import rows
from workerd.store.jobs.transaction import Transaction

_FEW_DEADLINES = 100


class Waits(Part):
    """Tells callers when a job has ended, or that their time is up."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[int, Callable[[bool], object]]] = {}
        self._unchecked: list[str] = []
        self._deadlines: list[tuple[float, int, str]] = []
        self._most_deadlines = _FEW_DEADLINES  # before those of answered callers are dropped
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
        if len(self._deadlines) > self._most_deadlines:
            self._drop_answered()

    def _drop_answered(self) -> None:
        self._deadlines = [
            (at, key, id) for at, key, id in self._deadlines if key in self._waiting.get(id, ())
        ]
        heapq.heapify(self._deadlines)
        self._most_deadlines = 2 * len(self._deadlines) + _FEW_DEADLINES

    def wait(self) -> float:
        if not self._waiting:
            self._deadlines.clear()
        return self._deadlines[0][0] - time.monotonic() if self._deadlines else math.inf

    def after_claim(self, tx: Transaction) -> None:
        if not self._waiting:
            return
        self._ended = [id for id in tx.finished if id in self._waiting]
        if ids := list(self._waiting) if tx.db.shared else self._unchecked:
            self._ended += rows.ended_among(tx.db, ids)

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
