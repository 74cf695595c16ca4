"""The daemon's store and its rules, in memory, on a clock that moves only when it is told to."""

import json
import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from workerd.core.attempt import Ticket
from workerd.core.catalog import CALLBACK_TASK, Catalog, Queue
from workerd.core.job import Job
from workerd.core.record import Record, record_of_rejection
from workerd.core.request import Rejection, decode
from workerd.core.validate import Validator
from workerd.scheduling.demand import Demand, Route
from workerd.store import submit
from workerd.store.db import results
from workerd.store.db.sqlite import IN_MEMORY, Sqlite
from workerd.store.jobs import after_end, chores, timers
from workerd.store.jobs.claim import Claimer
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import run_time
from workerd.store.schedules.ticking import Schedules

HOST = "inline"


class MemoryStore:
    """Any thread may use it. Of the catalog's tasks, only the jobs of `runnable` are handed out."""

    def __init__(self, catalog: Catalog, runnable: Iterable[str]) -> None:
        # One worker runs everything, so nothing is kept apart, paced or sent over the network.
        self._catalog = msgspec.structs.replace(
            catalog,
            host=HOST,
            lanes={},
            queues={name: Queue() for name in catalog.queues},
            tasks={name: msgspec.structs.replace(t, hosts=[]) for name, t in catalog.tasks.items()},
        )
        routes = {name: "" for name in runnable if name != CALLBACK_TASK}
        self._demand = Demand({"": Route(1)}, routes, knows_all_tasks=False)
        self._validator = Validator(self._catalog)
        self._schedules = Schedules(self._catalog, names=[])  # only those that the test makes
        self._claimer = Claimer()
        self._db = Sqlite(IN_MEMORY, write=True)
        self._lock = threading.Lock()
        self._rejected: dict[str, Record] = {}
        self._began = real_seconds()
        self.now = time.time()

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """The times in reports and outcomes are by `now`, and not by the monotonic clock."""
        with self._lock, self._db.writing():
            tx = Transaction(self._db, self._catalog, self.now, HOST)
            tx.clock_offset = 0
            yield tx
            after_end.settle(tx)
            tx.close()

    def submit(self, ids: list[str], lines: list[str]) -> None:
        requests = [decode(line.encode()) for line in lines]
        validated = submit.validate(self._validator, [submit.Sent(requests, HOST, self.now)])
        for job in validated.results:
            if isinstance(job, Job):
                self._allow_for_real_time(job)
        with self.transaction() as tx:
            for id, stored in zip(ids, submit.store(tx, validated), strict=True):
                if isinstance(stored, Rejection):
                    stored.id = id
                    self._rejected[id] = record_of_rejection(stored, HOST, self.now)

    def _allow_for_real_time(self, job: Job) -> None:
        """So that `run_at=datetime.now() + hour` is due within an hour, however slow the test."""
        if job.notes and job.notes.timing:
            passed = real_seconds() - self._began
            _, run_at, _, expires_at = job.notes.timing
            if run_at:
                job.due_at = run_at - passed
            if expires_at:
                job.notes.expires_at = expires_at - passed

    def claim(self) -> Ticket | None:
        """Do all that is due, until a job can start."""
        while True:
            with self.transaction() as tx:
                due = timers.due_timers(tx)
                timers.fire_timers(tx, due)
                if ticks := list(map(run_time.entry_of, run_time.due(tx.db, tx.now).values())):
                    self._schedules.tick(tx, ticks, 0, 0, {})
                if stored := chores.oldest(tx.db):
                    after_end.resume(tx, stored, list(stored.turns), chores.Allowance())
                after_end.settle(tx)
                if due or ticks or stored or tx.chores:
                    continue
                claim = self._claimer.claim(tx, self._demand)
            if claim.tickets:
                [ticket] = claim.tickets
                return ticket
            if claim.again_at > self.now:
                return None

    def next_timer(self) -> float | None:
        with self.transaction() as tx:
            moment = min(timers.next_timer(tx) or math.inf, run_time.next_due(tx.db))
        return None if moment == math.inf else moment

    def record(self, id: str) -> dict[str, Any] | None:
        if stored := self._records("WHERE id = ?", id):
            return stored[0]
        return _as_dicts([self._rejected[id]])[0] if id in self._rejected else None

    def records(self) -> list[dict[str, Any]]:
        return self._records("ORDER BY seq")

    def _records(self, condition: str, *parameters: object) -> list[dict[str, Any]]:
        with self.transaction() as tx:
            return _as_dicts(results.records_of(tx.db, tx.find(condition, *parameters)))


def _as_dicts(records: object) -> list[dict[str, Any]]:
    dicts: list[dict[str, Any]] = json.loads(msgspec.json.encode(records))
    return dicts


def real_seconds() -> float:
    """Libraries that freeze time leave this clock alone, unlike `time.monotonic`."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)
