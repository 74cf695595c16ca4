"""Notice a job that could start and does not, whatever the claim and the dispatcher believe.

A thread reads the store at intervals. The loop holds what it read against the workers.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError
from workerd.core.parsing.values import show_duration
from workerd.master.health.capacity import Capacity
from workerd.master.health.flow import Flow
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import MetricDefinition, Metrics
from workerd.master.pools.pools import Pools
from workerd.store import open_database
from workerd.store.queries.startable import StartableJob, startable_jobs

PATIENCE = 30.0
_LOOKS = 10  # in that time; the job must have been able to start at every one


class _Wait(NamedTuple):
    job: StartableJob
    pool: str
    since: float


class StallWatch:
    """Its fields are the loop's. Any thread may ask for `problems` and `metrics`."""

    def __init__(
        self,
        loop: Loop,
        log: Log,
        pools: Pools,
        metrics: Metrics,
        store_problem: Callable[[], str],
    ) -> None:
        self._loop = loop
        self._log = log
        self._pools = pools
        self._flow = Flow(metrics)
        self._store_problem = store_problem
        self._waits: dict[tuple[int, int], _Wait] = {}  # by seq and attempts
        self._stalls: dict[str, _Wait] = {}  # by queue: its longest wait, if that is too long

    def start(self, catalog: Callable[[], Catalog], host_id: str) -> None:
        watch = partial(self._watch, catalog, host_id)
        threading.Thread(target=watch, name="stall_watch", daemon=True).start()

    def _watch(self, catalog: Callable[[], Catalog], host_id: str) -> None:
        while True:
            time.sleep(PATIENCE / _LOOKS)
            # A store that cannot be read is another part's to report.
            with suppress(StoreError), closing(open_database(catalog(), write=False)) as db:
                while True:
                    self._loop.call(partial(self._judge, startable_jobs(db, catalog(), host_id)))
                    time.sleep(PATIENCE / _LOOKS)
            self._loop.call(partial(self._judge, []))

    def _judge(self, jobs: list[StartableJob]) -> None:
        now = time.monotonic()
        self._waits = self._find_waits(jobs, now) if jobs and not self._store_problem() else {}
        stalls: dict[str, _Wait] = {}
        for wait in sorted(self._waits.values(), key=lambda each: each.since):
            if now - wait.since >= PATIENCE:
                stalls.setdefault(wait.job.queue, wait)
        for queue in stalls.keys() - self._stalls.keys():
            self._log.error("jobs do not start", queue=queue, error=_describe(stalls[queue]))
        for queue in self._stalls.keys() - stalls.keys():
            self._log.info("jobs are no longer held up", queue=queue)
        self._stalls = stalls

    def _find_waits(self, jobs: list[StartableJob], now: float) -> dict[tuple[int, int], _Wait]:
        assert self._pools.loader
        self._flow.look(self._pools.loader.catalog)
        capacity = Capacity(self._pools)
        waits = {}
        for job in jobs:
            pool = capacity.free_pool_for(job)
            if pool and not self._flow.is_ahead_of(job):
                earlier = self._waits.get((job.seq, job.attempts))
                waits[job.seq, job.attempts] = _Wait(job, pool, earlier.since if earlier else now)
        return waits

    def problems(self) -> list[str]:
        return [_describe(wait) for wait in self._stalls.values()]

    def metrics(self, catalog: Catalog) -> Iterator[MetricDefinition]:
        stalled = {(queue,): 0 for queue in catalog.queues}
        stalled |= {(queue,): 1 for queue in self._stalls}
        text = "1 while a job that could start does not."
        yield MetricDefinition("gauge", "queue_stalled", text, ("queue",), stalled)


def _describe(wait: _Wait) -> str:
    """Without the job's id, which is its caller's text: `/healthz` asks for no password."""
    job = wait.job
    waited = show_duration(round(time.monotonic() - wait.since))
    why = "it was claimed, but no worker has begun it" if job.is_held else "it is not being claimed"
    return (
        f'a job of the task "{job.task}" in the queue "{job.queue}" has not started for {waited}, '
        f'though the pool "{wait.pool}" has room for it: {why}'
    )
