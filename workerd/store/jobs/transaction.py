"""One write transaction. Rules change jobs in memory through it, and it writes them in bulk."""

import time
from collections import defaultdict
from collections.abc import Iterable

from msgspec.json import encode

from workerd.core.attempt import Ticket
from workerd.core.catalog import Catalog
from workerd.core.events import Event
from workerd.core.job import EVERY_HOST, NEW, TRANSITIONS, Error, Job, State
from workerd.store.db import rows
from workerd.store.db.database import Database
from workerd.store.jobs import ready_queue
from workerd.store.jobs.hosts import Host, Hosts


class Transaction:
    def __init__(self, db: Database, catalog: Catalog, now: float, host_id: str = "") -> None:
        """`host_id` names the daemon by its spool. A command that runs without one has none."""
        self.db, self.catalog, self.now, self.host_id = db, catalog, now, host_id
        self.clock_offset = now - time.monotonic()  # at once: `now` stands still
        self.hosts = Hosts(db, host_id)
        self.host = self.hosts.by_id.setdefault(host_id, Host(catalog.host)) if host_id else Host()
        self.loaded: dict[int, Job] = {}  # so that a job has one object
        self.tally: defaultdict[tuple[str, str], int] = defaultdict(int)  # by state and queue
        self.events: list[Event] = []
        self.accepted = 0
        self.finished: list[str] = []  # the id of every job that ended
        self.stale_replies: list[str] = []  # ids whose reply file speaks of an earlier job
        self.reply_host_id = host_id or EVERY_HOST * db.shared  # of the jobs that it accepts
        # What other hosts may want to hear of:
        self.stirred = False  # a job has moved, or a queue has opened
        self.cancels = False  # a held job is cancelled or recalled
        self.owed: set[str] = set()  # the hosts that have new replies to write
        # Work for `settle`:
        self.ended: list[Job] = []
        self.succeeded: list[Ticket] = []  # of jobs that were updated without being loaded
        self.expanding: list[Job] = []

        self._new: dict[int, Job] = {}
        self._changed: dict[int, Job] = {}
        self._joining: tuple[dict[int, Job], dict[int, Job]] = ({}, {})  # at the back, the front
        self._replies: dict[int, str] = {}
        self._last: int | None = None

    def numbers(self, count: int) -> int:
        """The first of `count` numbers never given before, for seqs, turns and tokens."""
        last = self._last
        if last is None:
            [(last,)] = self.db.usual_rows("counter", "SELECT last FROM counter")
        self._last = last + count
        return int(last + 1)

    def find(self, condition: str, *parameters: object) -> list[Job]:
        self.flush()
        found = rows.select(self.db, condition, *parameters)
        return [self.loaded.setdefault(job.seq, job) for job in found]

    def load(self, seqs: Iterable[int]) -> list[Job]:
        """The jobs that still exist, in the order asked for."""
        seqs = list(seqs)
        if missing := [seq for seq in seqs if seq not in self.loaded]:
            for job in rows.select(self.db, "WHERE seq IN ?", missing):
                self.loaded[job.seq] = job
        return [self.loaded[seq] for seq in seqs if seq in self.loaded]

    def by_id(self, ids: Iterable[str]) -> dict[str, Job]:
        ids = list(ids)
        return {job.id: job for job in self.find("WHERE id IN ?", ids)} if ids else {}

    def touch(self, job: Job) -> None:
        if job.seq not in self._new:
            self._changed[job.seq] = job

    def move(self, job: Job, state: State, front: bool = False) -> None:
        """A queued job joins the ready queue. To take one out, `ready_queue.leave` comes first."""
        assert state in TRANSITIONS[job.state], f"{job.id}: {job.state} to {state}"
        if job.state == NEW:
            self._new[job.seq] = self.loaded[job.seq] = job
        else:
            self.tally[job.state, job.queue] -= 1
            self.touch(job)
            self.update_reply(job)
        self.tally[state, job.queue] += 1
        job.state = state
        expires_at = job.notes.expires_at if job.notes else None
        if state is State.SCHEDULED:
            job.wake_at = min(job.due_at, expires_at or job.due_at)
        else:
            job.wake_at = expires_at if state is State.QUEUED or state is State.WAITING else None
        if state is State.QUEUED:
            self._joining[front][job.seq] = job

    def put_back(self, job: Job) -> None:
        """Return a queued job with no timer to the front of its line. Its row needs no write."""
        self._joining[True][job.seq] = job

    def recall(self, host: Host, seqs: Iterable[int]) -> None:
        """Have a host give these jobs back. Any that has started is loaded anew when it ends."""
        host.recalled.update(seqs)
        self.cancels = True

    def end(self, job: Job, state: State, error: Error | None = None, at: float = 0) -> None:
        self.move(job, state)
        job.finished_at = at or self.now
        if error:
            job.error = encode(error).decode()
        self.ended.append(job)
        self.finished.append(job.id)
        self.update_reply(job)

    def update_reply(self, job: Job) -> None:
        if job.notes and job.notes.reply:
            self._replies[job.seq] = job.notes.host_id

    def note(self, level: int, message: str, job: Job, **fields: object) -> None:
        self.events.append(Event(level, message, {"job": job.id, "task": job.task, **fields}))

    def flush(self) -> None:
        """Write what has changed, so that SQL can see it."""
        if self._new:
            rows.insert(self.db, list(self._new.values()))
            self._new.clear()
        if self._changed:
            rows.update(self.db, list(self._changed.values()))
            self._changed.clear()
        for front, joining in enumerate(self._joining):
            if joining:
                self.stirred = True
                queued = (job for job in joining.values() if job.state == State.QUEUED)
                ready_queue.join(self.db, queued, self.numbers, self.catalog.lanes, bool(front))
                joining.clear()
        if self._replies:
            owed = list(self._replies.items())
            if EVERY_HOST in self._replies.values():
                host_ids = self.db.rows("SELECT home FROM leases WHERE daemon <> ''")
                everywhere = {self.host_id, *(host_id for (host_id,) in host_ids)} - {""}
                owed = [
                    (s, h) for s, to in owed for h in (everywhere if to == EVERY_HOST else [to])
                ]
            self.owed.update(host_id for _, host_id in owed)
            turns = enumerate(owed, self.numbers(len(owed)))
            self.db.insert("replies", ("turn", "seq", "home"), [(t, *rest) for t, rest in turns])
            self._replies.clear()

    def flush_counts(self) -> None:
        if changes := [(str(state), queue, n) for (state, queue), n in self.tally.items() if n]:
            self.stirred = True
            add = "ON CONFLICT (state, queue) DO UPDATE SET jobs = counts.jobs + excluded.jobs"
            self.db.insert("counts", ("state", "queue", "jobs"), changes, on_conflict=add)
        self.tally.clear()

    def close(self) -> None:
        """Write everything. The commit follows."""
        assert not (self.ended or self.succeeded or self.expanding), "settle comes first"
        self.flush()
        self.flush_counts()
        self.hosts.save()
        if self._last is not None:
            self.db.run("UPDATE counter SET last = ?", self._last)
