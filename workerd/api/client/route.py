"""A way to the daemon: the spool, HTTP or a database connection."""

from __future__ import annotations

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, TypeVar

    from workerd.api.client.batch import Batch

    Record = dict[str, Any]
    T = TypeVar("T")


class Route:
    needs_reply = False  # whether it can follow only jobs that asked for a reply
    longest_pause = 0.05  # between two looks at a job
    waits_for_commit = True  # whether jobs submitted inside Django's `atomic()` are held back

    @property
    def onward(self) -> Route:
        """The route for what is sent about a job that this one follows."""
        return self

    def check(self) -> None:
        """Raise Unreachable if it is plain, without sending, that `send` would."""

    def send(self, batch: Batch) -> Route:
        """Returns, once the jobs are safe, the route by which to follow them."""
        raise NotImplementedError

    def record(self, id: str) -> Record | None:
        raise NotImplementedError

    async def call(self, function: Callable[[], T]) -> T:
        """Run, for a coroutine, blocking code that uses this route."""
        import asyncio

        return await asyncio.to_thread(function)

    def pauses(self) -> Iterator[float]:
        pause = 0.0002
        while True:
            yield pause
            pause = min(pause * 1.2, self.longest_pause)

    def ended(self, id: str) -> Record | None:
        record = self.record(id)
        return record if record and record["finished_at"] else None

    def wait(self, id: str, deadline: float) -> Record | None:
        """The ended record, or None once the monotonic clock has passed `deadline`."""
        pauses = self.pauses()
        while not (record := self.ended(id)) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(next(pauses), left))
        return record


def queued_record(job: dict[str, Any], created_at: float) -> Record:
    """The record of a job, given by its fields, that the daemon has not stored yet."""
    from datetime import UTC, datetime

    return {
        **{name: job.get(name) for name in ("id", "task", "queue", "args", "priority")},
        "tenant": None if job.get("tenant") is None else str(job["tenant"]),
        **dict.fromkeys(("result", "error", "progress", "pid", "host", "source", "merged_into")),
        "revision": job.get("revision"),
        **dict.fromkeys(("result_omitted", "background", "due_at", "started_at", "finished_at")),
        "created_at": f"{datetime.fromtimestamp(created_at, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        "state": "queued",
        "attempts": 0,
    }
