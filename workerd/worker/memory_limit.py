"""A pool's `memory_limit`. The template enforces it, since only their user can measure workers."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable

from workerd.linux import processes

PERIOD = 0.1  # between two looks
_LOOKING_SHARE = 0.05  # of the time, at most: shared pages are slow to count


class MemoryLimit:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._look_at = 0.0

    def passed_by(self, workers: Iterable[int]) -> list[int]:
        """The workers that are above it with their descendants. They are left stopped."""
        if time.monotonic() < self._look_at:
            return []
        began = time.process_time()
        over = [pid for pid in workers if self._is_above(pid) and self._stop_if_above(pid)]
        spent = time.process_time() - began
        self._look_at = time.monotonic() + max(PERIOD / 2, spent / _LOOKING_SHARE)
        return over

    def _is_above(self, worker: int) -> bool:
        pids = processes.tree(worker)
        if sum(map(processes.resident_bytes, pids)) <= self._limit:
            return False
        return sum(map(processes.proportional_bytes, pids)) > self._limit

    def _stop_if_above(self, worker: int) -> bool:
        """Look again once it stands still, lest the job that it has begun meanwhile be blamed."""
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGSTOP)
            if self._is_above(worker):
                return True
            os.kill(worker, signal.SIGCONT)
        return False
