"""What the daemon says of itself: to `/healthz`, to `workerd status` and to systemd."""

import os
import time
from collections.abc import Callable
from typing import Any

import workerd
from workerd.linux import processes
from workerd.master.monitoring.metrics import Metrics
from workerd.master.pools.pool import Pool

Check = Callable[[], str]  # what is wrong; empty if nothing is


class Status:
    def __init__(
        self,
        host: str,
        pool: Pool,
        metrics: Metrics,
        lingering: Callable[[], list[str]],
        checks: dict[str, Check],
    ) -> None:
        self._host, self._pool, self._metrics, self._lingering = host, pool, metrics, lingering
        self.checks = {**checks, "pool": self._check_pool}  # by part
        self.ready = False

    def _state(self) -> str:
        return "stopping" if self._pool.stopping else "ready" if self.ready else "starting"

    def _check_pool(self) -> str:
        return self._pool.problem if self._state() == "ready" else self._state()

    def health(self) -> dict[str, str]:
        """By part, what is wrong with it. Any thread may ask."""
        return {part: check() for part, check in self.checks.copy().items()}

    def summary(self) -> str:
        pool, metrics = self._pool, self._metrics
        busy = sum(bool(worker.jobs) for worker in pool.workers if not worker.callbacks)
        attempts = f"{metrics.attempts.total():,} attempts, {metrics.totals().failed:,} failed"
        problems = filter(None, self.health().values())
        return "; ".join([f"{busy} of {pool.target} workers busy", attempts, *problems])

    def details(self) -> dict[str, Any]:
        now = time.monotonic()
        workers = [
            {
                "pid": worker.pid,
                "state": "busy" if worker.jobs else "idle" if worker.ready else "starting",
                "job": worker.head.id if worker.jobs else None,
                "task": worker.head.task if worker.jobs else None,
                "running": len(worker.jobs) if worker.sharing else min(len(worker.jobs), 1),
                "seconds": round(now - worker.since, 3),
                "jobs_done": worker.done,
                "memory": processes.resident_bytes(worker.pid),
            }
            for worker in self._pool.workers
            if worker.pid and not worker.callbacks and (worker.jobs or not worker.retiring)
        ]
        return {
            "pid": os.getpid(),
            "version": workerd.__version__,
            "host": self._host,
            "state": self._state(),
            "problems": {part: problem for part, problem in self.health().items() if problem},
            "workers": workers,
            "workers_target": self._pool.target,
            "lingering": self._lingering(),
        }
