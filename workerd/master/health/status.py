"""What the daemon says of itself: to `/healthz`, to `workerd status` and to systemd."""

import os
import time
from collections.abc import Callable
from typing import Any

import workerd
from workerd.core.pools import Runner, with_pool_name
from workerd.core.status import PoolStatus, WorkerStatus
from workerd.master.health import missing_code
from workerd.master.monitoring.metrics import Metrics
from workerd.master.pools.background import BackgroundProcesses
from workerd.master.pools.pool import Pool
from workerd.master.pools.pools import Pools
from workerd.master.pools.worker import Worker
from workerd.master.pools.worker_state import COUNTED
from workerd.master.restart import Restart

Check = Callable[[], str]  # what is wrong, one thing a line; empty if nothing is


class Status:
    def __init__(
        self,
        host: str,
        pools: Pools,
        background: BackgroundProcesses,
        metrics: Metrics,
        lingering: Callable[[], list[str]],
        restart: Restart,
        checks: dict[str, Check],
    ) -> None:
        self._host = host
        self._pools = pools
        self._background = background
        self._metrics = metrics
        self._lingering = lingering
        self._restart = restart
        self.checks = {**checks, "pool": self._check_pools}  # by part
        self.ready = False
        self.failed_reload = ""  # why, until one succeeds

    def _state(self) -> str:
        if self._pools.stopping:
            return "stopping"
        return "ready" if self.ready else "starting"

    def _check_pools(self) -> str:
        if self._state() != "ready":
            return self._state()
        return "\n".join(self.pool_problems())

    def pool_problems(self) -> list[str]:
        lines = []
        for name, pool in self._pools.by_name.copy().items():
            lines += [with_pool_name(name, problem) for problem in pool.problems]
        return lines

    def health(self) -> dict[str, str]:
        """By part, what is wrong with it. Any thread may ask."""
        return {part: check() for part, check in self.checks.copy().items()}

    def health_while_serving(self) -> dict[str, str] | None:
        return self.health() if self._state() == "ready" else None

    def summary(self) -> str:
        pools = self._pools
        metrics = self._metrics
        busy = sum(bool(worker.jobs) for worker in pools.workers)
        attempts = f"{metrics.attempts.total():,} attempts, {metrics.totals().failed:,} failed"
        problems = [line for problem in self.health().values() for line in problem.splitlines()]
        if self._restart.waits_for:
            problems.append(f"a restart waits for {self._restart.waits_for}")
        if self.failed_reload:
            problems.append(f"the last reload failed: {self.failed_reload}")
        return "; ".join([f"{busy} of {pools.target} workers busy", attempts, *problems])

    def details(self) -> dict[str, Any]:
        return {
            "pid": os.getpid(),
            "version": workerd.__version__,
            "host": self._host,
            "restart_waits_for": self._restart.waits_for or None,
            "failed_reload": self.failed_reload or None,
            "allows_users": self._pools.launchers.spawner is not None,
            "state": self._state(),
            "problems": {part: problem for part, problem in self.health().items() if problem},
            "missing_code": missing_code.by_task(self._pools),
            "pools": {name: _of_pool(pool) for name, pool in self._pools.by_name.items()},
            "workers": [_of_worker(each) for each in self._pools.workers if _is_listed(each)],
            "workers_target": self._pools.target,
            "deaths": list(self._metrics.deaths),
            "background": self._background.status(),
            "lingering": self._lingering(),
        }


def _of_pool(pool: Pool) -> PoolStatus:
    return PoolStatus(
        min=pool.least,
        max=pool.size,
        workers=sum(map(_is_listed, pool.workers)),
        busy=sum(bool(worker.jobs) for worker in pool.workers),
        problem=pool.problem or None,
    )


def _is_listed(worker: Worker) -> bool:
    return worker.pid is not None and (bool(worker.jobs) or worker.state in COUNTED)


def _of_worker(worker: Worker) -> WorkerStatus:
    assert worker.pid
    state = "idle" if worker.has_booted else "starting"
    shares = worker.role.runner is Runner.ASYNC
    return WorkerStatus(
        pid=worker.pid,
        pool=worker.code.pool,
        runs=str(worker.role.runner),
        state="busy" if worker.jobs else state,
        job=worker.head.id if worker.jobs else None,
        task=worker.head.task if worker.jobs else None,
        running=len(worker.jobs) if shares else min(len(worker.jobs), 1),
        seconds=round(time.monotonic() - worker.since, 3),
        jobs_done=worker.done,
        memory=worker.resident_bytes(),
    )
