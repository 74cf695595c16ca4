"""Run jobs in the submitter's process, with the daemon's validation and the worker's code."""

import asyncio
import contextlib
import contextvars
import functools
import json
import os
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import msgspec

from workerd.api import transactions
from workerd.api.client.batch import Batch
from workerd.api.client.route import Route
from workerd.api.context import RunningJob
from workerd.config.load import Loader
from workerd.config.worker_setup import worker_setup
from workerd.core import catalog
from workerd.core.errors import CatalogError, UsageError
from workerd.core.job import Error, Job, Notes, State, noted
from workerd.core.pools import pools_of
from workerd.core.record import Record, record_of, record_of_rejection
from workerd.core.request import Rejection, Request, decode
from workerd.core.validate import Validator
from workerd.protocol import wire
from workerd.worker.attempt import Attempts
from workerd.worker.tasks import Task, TaskCode


@functools.cache
def _load(file: str) -> tuple[catalog.Catalog, dict[str, Task]]:
    loader = Loader(file)
    tasks: dict[str, Task] = {}
    found = {}
    for pool in pools_of(loader.catalog):
        code = TaskCode(worker_setup(loader.catalog, pool), check=True)
        code.load_commands()
        code.load_python()
        if code.problems:
            raise CatalogError(*code.problems)
        tasks |= code.tasks
        found[pool] = code.found
    loader.add_discovered(found)
    return loader.catalog, tasks


class Inline(Route):
    """Also the link of each job that it runs."""

    needs_reply = True  # as in production, so that a missing reply=True shows in tests
    waits_for_commit = False  # the job runs in the test's transaction, and sees its rows

    def __init__(self, file: str) -> None:
        loaded, self._tasks = _load(file)
        self.spool = loaded.spool
        self._validator = Validator(loaded)
        self._attempts = Attempts(msgspec.to_builtins(loaded.limits))
        self._records: dict[str, Record] = {}
        self._line: deque[tuple[str, str]] = deque()
        self._job: Job | None = None

    def send(self, batch: Batch) -> Route:
        """Jobs that a job submits run after it, as they would with one worker."""
        self._line += zip(batch.ids, batch.lines, strict=True)
        while self._line and not self._job:
            id, line = self._line.popleft()
            if id not in self._records:
                self._records[id] = self._handle(id, line)
        return self

    def record(self, id: str) -> dict[str, Any] | None:
        record: dict[str, Any] | None = json.loads(msgspec.json.encode(self._records.get(id)))
        return record

    def wait(self, id: str, deadline: float) -> dict[str, Any] | None:
        if id not in self._records:
            raise UsageError(f"job {id} has not run, and inline nothing runs during a wait")
        return self.record(id)

    def progress(self, seq: int, report: str) -> None:
        assert self._job
        self._job.progress = report

    def checkpoint(self, seq: int, saved: str) -> bool:
        return True

    def _handle(self, id: str, line: str) -> Record:
        now, request = time.time(), decode(line.encode())
        job = self._validator.job(request, id, "", now) if isinstance(request, Request) else request
        if isinstance(job, Rejection):
            job.id = id
            return record_of_rejection(job, "inline", now)
        if job.task not in self._tasks:
            raise UsageError(f"{job.task} is a multi task, which needs the fixture workerd_daemon")
        job.source, job.created_at, job.due_at = "inline", now, job.due_at or now
        notes = job.notes or Notes()
        needs = {need: self.record(need) for need in notes.after or ()}
        results = {n: r["result"] for n, r in needs.items() if r and r["state"] == State.SUCCEEDED}
        if missing := sorted(needs.keys() - results.keys()):
            error = Error("dependency", f"job {missing[0]} has not succeeded")
            job.state, job.error = State.FAILED, msgspec.json.encode(error).decode()
        else:
            self._run(job, {"results": json.dumps(results), "meta": json.dumps(notes.meta)})
        job.finished_at = time.time()
        return record_of(job)

    def _run(self, job: Job, context: dict[str, Any]) -> None:
        task = self._tasks[job.task]
        running = RunningJob(self, 0, job.id, job.task, 1, context)

        def attempt() -> tuple[int, bytes]:
            with transactions.inline_job():
                context = contextvars.copy_context()  # so that `current_job()` ends with the job
            return context.run(self._attempts.run, task, running, job.args or "null")

        job.attempts, job.started_at, job.pid, job.host = 1, time.time(), os.getpid(), "inline"
        self._job = job
        try:
            with contextlib.chdir(task.cwd), mock.patch.dict(os.environ, task.env):
                if asyncio._get_running_loop():  # an async task needs a loop of its own
                    with ThreadPoolExecutor(1) as thread:
                        kind, body = thread.submit(attempt).result()
                else:
                    kind, body = attempt()
        finally:
            self._job = None
            self._attempts.loop.close()
        if kind == wire.SUCCEEDED:
            job.state, job.result = State.SUCCEEDED, body.decode() or None
        elif kind == wire.RESULT_OMITTED:
            job.state, noted(job).result_omitted = State.SUCCEEDED, body.decode()
        else:
            job.state, job.error = State.FAILED, json.dumps(json.loads(body)[0])
