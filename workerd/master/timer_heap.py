"""Callbacks that are due at a monotonic time, of which most are cancelled before."""

import heapq
import itertools
import math
import time
from collections.abc import Callable

Callback = Callable[[], object]

_FEW = 100


class Timer:
    def __init__(self, callback: Callback | None) -> None:
        self.callback = callback

    def cancel(self) -> None:
        self.callback = None


class TimerHeap:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._most = _FEW  # before the cancelled ones are dropped
        self._order = itertools.count()

    def later(self, seconds: float, callback: Callback) -> Timer:
        timer = Timer(callback)
        heapq.heappush(self._heap, (time.monotonic() + seconds, next(self._order), timer))
        if len(self._heap) > self._most:
            self._drop_cancelled()
        return timer

    def _drop_cancelled(self) -> None:
        """Or each job that ends in time would leave one behind for the whole of its timeout."""
        self._heap[:] = [entry for entry in self._heap if entry[2].callback]
        heapq.heapify(self._heap)
        self._most = 2 * len(self._heap) + _FEW

    def next_due(self) -> float:
        heap = self._heap
        while heap and heap[0][2].callback is None:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def run_due(self) -> None:
        heap, now = self._heap, time.monotonic()
        while heap and heap[0][0] <= now:
            if callback := heapq.heappop(heap)[2].callback:
                callback()
