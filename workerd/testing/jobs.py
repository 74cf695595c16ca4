"""What the fixtures give a test: the jobs that it has submitted."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any, TypeVar

from workerd.api.client import Client, Handle
from workerd.api.client.batch import Batch
from workerd.api.client.route import Route


class Jobs(Route):
    def __init__(self, route: Route) -> None:
        self.route = route
        self.needs_reply = route.needs_reply
        self.waits_for_commit = route.waits_for_commit
        self.submitted: list[dict[str, Any]] = []  # each job's fields, as they were sent
        self._handles: list[Handle] = []

    def send(self, batch: Batch) -> Route:
        jobs = [json.loads(line) for line in batch.lines]
        self.submitted += jobs
        batch.lines = [json.dumps(job | {"reply": True}) for job in jobs]
        place = len(self._handles)  # inline, a job's own submits come before it has a handle
        route = self.route.send(batch)
        self._handles[place:place] = [Handle(route, id) for id in batch.ids]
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
    if Client.diverted:
        raise RuntimeError("use workerd_inline or workerd_daemon, not both")
    Client.diverted = jobs
    try:
        yield jobs
    finally:
        Client.diverted = None
