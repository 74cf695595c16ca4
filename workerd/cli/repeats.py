"""`submit --wait` for a job that was submitted before, under its id, without a reply.

`--wait` asks for a reply, which to the store makes it a different job. So the first job is
followed by a way that needs none: the store itself, or the HTTP API.
"""

import copy
import json
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from workerd.cli.waiting import is_conflict
from workerd.client import Client, Handle, Rejected
from workerd.client.batch import Batch
from workerd.client.route import Route
from workerd.core.catalog import DEFAULT_QUEUE, Catalog
from workerd.core.errors import WorkerdError
from workerd.core.job import Job
from workerd.core.validate import same_args, same_options
from workerd.store import rows
from workerd.store.reader import Reader

_LONGEST_COMMIT = 5.0


def send_over_http(client: Client, batch: Batch, jobs: dict[str, Job]) -> list[Handle]:
    """A refusal leaves nothing behind, so those of `jobs` that are refused get a second try."""
    try:
        return client.send(batch)
    except Rejected as refusal:
        again = Batch()
        for each in refusal.rejected:
            id, line = batch.ids[each["line"] - 1], batch.lines[each["line"] - 1]
            if id not in jobs:
                raise
            fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
            del fields["reply"]
            again.ids.append(id)
            again.lines.append(msgspec.json.encode(fields).decode())
        try:
            client.send(again)
        except Rejected:
            raise refusal from None
    return [Handle(client.route, id) for id in batch.ids]


class Stored(Route):
    """Follows in the store those of `jobs` that it holds already, and others by their replies."""

    def __init__(self, catalog: Catalog, jobs: dict[str, Job]) -> None:
        self._catalog, self._jobs = catalog, jobs
        self._reader: Reader | None = None
        self._found: set[str] = set()
        self._replies: dict[str, Handle] = {}

    def submit(self, client: Client, batch: Batch) -> list[Handle]:
        """Sends only what is new, so that no file is rejected."""
        self._find(list(self._jobs))
        ids, lines = batch.ids, batch.lines
        new = copy.copy(batch)
        new.ids = [id for id in ids if id not in self._found]
        new.lines = [line for id, line in zip(ids, lines, strict=True) if id not in self._found]
        self._replies = {handle.id: handle for handle in client.send(new)}
        return [Handle(self, id) for id in ids]

    def record(self, id: str) -> dict[str, Any] | None:
        if id not in self._found:
            return self._replies[id].record()
        assert self._reader
        if record := self._reader.records([id]).get(id):
            return json.loads(msgspec.json.encode(record))  # type: ignore[no-any-return]
        raise WorkerdError(f"job {id} has ended, but is past its retention")

    def wait(self, id: str, deadline: float) -> dict[str, Any] | None:
        if id not in self._found:
            record = self._replies[id].wait(max(deadline - time.monotonic(), 0))
            if id in self._jobs and is_conflict(record):
                self._find_late(id)
            if id not in self._found:
                return record
        return super().wait(id, deadline)

    def _find_late(self, id: str) -> None:
        """The first was still in incoming/. A conflict is told just before that one's commit."""
        give_up = time.monotonic() + _LONGEST_COMMIT
        while self._find([id]) == [] and time.monotonic() < give_up:
            time.sleep(self.longest_pause)

    def _find(self, ids: list[str]) -> list[Job] | None:
        """Notes the repeats. Returns the jobs stored under `ids`, or None if it cannot look."""
        try:
            if self._reader and not self._found:  # it may date from before the store was made
                self._reader.close()
                self._reader = None
            self._reader = self._reader or Reader(self._catalog)
            db = self._reader.db
            with db.reading():
                firsts = rows.with_args(db, rows.select(db, "WHERE id IN ?", ids))
        except WorkerdError:  # only the daemon's user may read it
            return None
        self._found.update(first.id for first in firsts if self._is_repeated(first))
        return firsts

    def _is_repeated(self, first: Job) -> bool:
        job = self._jobs[first.id]
        job = replace(job, notes=job.notes and replace(job.notes, reply=False))
        if job.task not in self._catalog.tasks:  # declared in code, with defaults unknown here
            job.priority = job.priority or first.priority
            job.queue = first.queue if job.queue == DEFAULT_QUEUE else job.queue
        return same_options(first, job) and same_args(first.args or "", job.args or "")
