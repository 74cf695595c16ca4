"""What the fixtures give a test: the jobs that it has submitted."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from workerd.api.client import Client, Handle
from workerd.api.client.batch import Batch
from workerd.api.client.route import Route
from workerd.api.client.sql import Sql
from workerd.core.verbs import VERBS
from workerd.testing import commits
from workerd.testing.stand_in import InSession, StandIn


class Jobs(Route):
    def __init__(self, route: Route) -> None:
        self.route = route
        self.needs_reply = route.needs_reply
        self.submitted: list[dict[str, Any]] = []  # each job's fields, as they were sent
        self._handles: list[Handle] = []

    def in_place_of(self, own: Route | None) -> Route:
        if own is None or own.needs_reply:
            return self
        if isinstance(own, Sql) and (session := commits.session_of(own.connection.wrapped)):
            return InSession(self, session)
        return StandIn(self)

    def send(self, batch: Batch) -> Route:
        jobs = [json.loads(line) for line in batch.lines]
        batch.lines = [json.dumps(job | {"reply": True}) for job in jobs]
        jobs = [job for job in jobs if job["task"] not in VERBS]
        self.submitted += jobs
        place = len(self._handles)  # inline, a job's own submits come before it has a handle
        route = self.route.send(batch)
        self._handles[place:place] = [Handle(route, job["id"]) for job in jobs]
        return route

    def record(self, id: str) -> dict[str, Any] | None:
        return self.route.record(id)

    def ended(self, id: str) -> dict[str, Any] | None:
        return self.route.ended(id)

    def wait_all(self, timeout: float = 30) -> list[dict[str, Any]]:
        """The record of every submitted job, once all have ended."""
        deadline = time.monotonic() + timeout
        return [each.wait(max(deadline - time.monotonic(), 0)) for each in self._handles]

    def results(self, timeout: float = 30) -> list[Any]:
        """Their results. Raises JobFailed for the first that did not succeed."""
        self.wait_all(timeout)
        return [each.result(0) for each in self._handles]


J = TypeVar("J", bound=Jobs)


@contextlib.contextmanager
def diverted(jobs: J) -> Iterator[J]:
    if Client.divert:
        raise RuntimeError("use workerd_inline or workerd_daemon, not both")
    Client.divert = jobs.in_place_of
    try:
        with commits.in_test_cases():
            yield jobs
    finally:
        Client.divert = None
