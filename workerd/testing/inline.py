"""Run jobs in the submitter's process, with the daemon's rules and the worker's code."""

import asyncio
import contextlib
import contextvars
import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any
from unittest import mock

import msgspec

from workerd.api import transactions
from workerd.api.client.batch import Batch
from workerd.api.client.route import Route
from workerd.api.context import CURRENT, Ended, RunningJob
from workerd.api.steps.workflow import Workflow, workflow_of
from workerd.config.load import Loader
from workerd.config.worker_setup import worker_setup
from workerd.core import catalog
from workerd.core.attempt import Ticket
from workerd.core.errors import CatalogError, UsageError
from workerd.core.jsontext import check_limits
from workerd.core.parsing import values
from workerd.core.pools import pools_of
from workerd.master.pools.run import Run
from workerd.store.jobs import outcomes
from workerd.testing.jobs import Jobs
from workerd.testing.steps import InlineSteps
from workerd.testing.store import MemoryStore, real_seconds
from workerd.worker.attempt import Attempts
from workerd.worker.failures import failure
from workerd.worker.tasks import Task, TaskCode

_ROUNDING = 1e-5  # of sums of durations


@functools.cache
def _load(file: str) -> tuple[catalog.Catalog, dict[str, Task]]:
    loader = Loader(file)
    tasks: dict[str, Task] = {}
    found = {}
    pools = pools_of(loader.catalog)
    for name, pool in pools.items():
        code = TaskCode(worker_setup(loader.catalog, name), check=True)
        code.load_commands()
        if not pool.worker:  # a program in another language
            code.load_python()
        if problems := code.problems.each_cause_once():
            raise CatalogError(*problems)
        tasks |= code.tasks
        found[name] = code.found
    loader.add_discovered(found, complete=not any(pool.worker for pool in pools.values()))
    return loader.catalog, tasks


class Inline(Route):
    """One worker, which is whichever thread has given it something to do."""

    needs_reply = True  # as in production, so that a missing reply=True shows in tests
    most_attempts = 10_000  # that jobs may bring about while no time passes

    def __init__(self, file: str) -> None:
        self._catalog, self._tasks = _load(file)
        self.store = MemoryStore(self._catalog, self._tasks)
        self._working = threading.Lock()
        self._has_news = False

    def send(self, batch: Batch) -> Route:
        """Jobs that a job submits run after it."""
        self.store.submit(batch.ids, batch.lines)
        self.work(len(batch.ids))
        return self

    def record(self, id: str) -> dict[str, Any] | None:
        return self.store.record(id)

    def ended(self, id: str) -> dict[str, Any] | None:
        """None only while another thread works. Otherwise to wait would be to hang."""
        if record := super().ended(id):
            return record
        if CURRENT.get(None):  # a job waits for another, which a second worker would run
            self._run_all_due()
        elif self._working.locked():
            return None
        if record := super().ended(id):
            return record
        raise TimeoutError(self._why_unended(id))

    def work(self, submitted: int = 0) -> None:
        """Run all that is due, unless a caller further up or in another thread is doing so."""
        self._has_news = True
        while self._has_news and self._working.acquire(blocking=False):
            try:
                self._has_news = False
                self._run_all_due(submitted)
            finally:
                self._working.release()

    def _run_all_due(self, submitted: int = 0) -> None:
        for _ in range(self.most_attempts + submitted):
            ticket = self.store.claim()
            if ticket is None:
                return
            self._run(ticket)
        raise UsageError(
            f"jobs have made {self.most_attempts:,} attempts while no time passed; "
            f"does {ticket and ticket.task} submit itself, or snooze, with no delay?"
        )

    def _why_unended(self, id: str) -> str:
        record = self.record(id)
        if record is None:
            return f"there is no job {id}"
        problem = f"job {id} ({record['task']}) is {record['state']}"
        if record["error"]:
            problem += f" after an error, {record['error']['message']}"
        if record["state"] == "queued" and record["task"] not in self._tasks:
            return f"{problem}; only the fixture workerd_daemon runs this task"
        if (moment := self.store.next_timer()) is None:
            return f"{problem}, and nothing is left that would end it"
        wait = values.show_duration(max(moment - self.store.now, 0))
        return f"{problem}; move time on with workerd_inline.advance(): something is due in {wait}"

    def _run(self, ticket: Ticket) -> None:
        task, now = self._tasks[ticket.task], self.store.now
        run = Run(ticket, now, task.timeout, os.getpid(), output_limit=0)
        with self.store.transaction() as tx:
            outcomes.record_reports(tx, [run.report(now)])
        link = _Link(self.store, run, self._catalog)
        job = RunningJob(
            link, ticket.seq, ticket.id, task.name, ticket.attempts + 1, ticket.context
        )
        began = real_seconds()
        kind, body = self._attempt(task, job, ticket.args or "null")
        # It is not interrupted, since that would take the signals of pytest and of debuggers.
        if real_seconds() - began > task.timeout:
            kind, body = failure(Ended("timeout", values.too_slow(task.timeout)))
        with self.store.transaction() as tx:
            outcomes.record_outcomes(tx, [run.outcome_of_frame(kind, body, now, tx.now)])

    def _attempt(self, task: Task, job: RunningJob, args: str) -> tuple[int, bytes]:
        attempts = Attempts(msgspec.to_builtins(self._catalog.limits))

        def attempt() -> tuple[int, bytes]:
            with transactions.inline_job():
                context = contextvars.copy_context()  # so that `current_job()` ends with the job
            return context.run(attempts.run, task, job, args)

        with (
            contextlib.chdir(task.cwd),
            mock.patch.dict(os.environ, task.env),
            contextlib.closing(attempts.loop),
        ):
            if asyncio._get_running_loop():  # an async task needs a loop of its own
                with ThreadPoolExecutor(1) as thread:
                    return thread.submit(attempt).result()
            return attempt()


class _Link:
    """What the master does for one running job."""

    def __init__(self, store: MemoryStore, run: Run, loaded: catalog.Catalog) -> None:
        self._store = store
        self._run = run
        self._limits = loaded.limits
        self.spool = loaded.spool

    def progress(self, seq: int, report: str) -> None:
        self._run.set_progress(report)

    def checkpoint(self, seq: int, saved: str) -> bool:
        check_limits(saved, self._limits.result, self._limits.nesting)
        with self._store.transaction() as tx:
            outcomes.record_reports(tx, [self._run.report_checkpoint(saved)])
        return True

    def workflow_of(self, job: RunningJob) -> Workflow:
        return workflow_of(job, lambda: InlineSteps(self._store, self._run, self._limits))


class InlineJobs(Jobs):
    """The fixture `workerd_inline`."""

    route: Inline

    @property
    def now(self) -> datetime:
        """The jobs' time. It stands still, except in `advance`."""
        return datetime.fromtimestamp(self.route.store.now, UTC)

    def advance(self, by: float | str | timedelta | datetime | None = None) -> None:
        """Move time on by a duration, to a time, or else to the next moment when something is due.

        Each job that becomes due on the way runs at its own time.
        """
        store = self.route.store
        if CURRENT.get(None):
            raise UsageError("only the test can move time on, and not a job")
        if isinstance(by, timedelta):
            by = by.total_seconds()
        if by is None:
            goal = store.next_timer() or store.now
        elif isinstance(by, datetime):
            goal = values.timestamp(by.isoformat())
        else:
            goal = store.now + values.duration(by)
        while (moment := store.next_timer()) is not None and moment <= goal + _ROUNDING:
            store.now = max(store.now, moment)
            self.route.work()
        store.now = max(store.now, goal)

    def records(self) -> list[dict[str, Any]]:
        """Every job as it is now, with those that workerd has made, such as children."""
        return self.route.store.records()
