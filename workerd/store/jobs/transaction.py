"""One write transaction. Rules change jobs in memory through it, and it writes them in bulk."""

import time
from collections import defaultdict
from collections.abc import Iterable

from msgspec.json import encode

from workerd.core.attempt import Ticket
from workerd.core.catalog import Catalog
from workerd.core.events import WARNING, Event
from workerd.core.job import EVERY_HOST, Chore, Error, Job, State, WaitsFor, noted
from workerd.core.moves import ENDING_MOVES, Move, state_after, timer_of
from workerd.store.db import results, rows
from workerd.store.db.database import Database
from workerd.store.jobs import chores, ready_queue
from workerd.store.jobs.hosts import Host, Hosts

_FEW = 4
_WEIGHTS = f"SELECT seq, {rows.WEIGHT} FROM jobs WHERE seq IN ?"
_LIVE_SPOOLS = "SELECT home FROM leases WHERE daemon <> '' AND has_spool = 1"
_ADD_TO_COUNT = "ON CONFLICT (state, queue) DO UPDATE SET jobs = counts.jobs + excluded.jobs"


class Transaction:
    def __init__(self, db: Database, catalog: Catalog, now: float, host_id: str = "") -> None:
        """`host_id` names the daemon by its spool. A command that runs without one has none."""
        self._db = db
        self.catalog = catalog
        self.now = now
        self.host_id = host_id
        self.clock_offset = now - time.monotonic()  # at once: `now` stands still
        self.hosts = Hosts(db, host_id)
        self.host = self.hosts.by_id.setdefault(host_id, Host(catalog.host)) if host_id else Host()
        self.loaded: dict[int, Job] = {}  # so that a job has one object
        self.tally: defaultdict[tuple[str, str], int] = defaultdict(int)  # by state and queue
        self.events: list[Event] = []
        self.accepted = 0
        self.refusals: list[tuple[str, str]] = []  # each as its verb and its outcome
        self.finished: list[str] = []  # the id of every job that ended
        self.stale_replies: list[str] = []  # ids whose reply file speaks of an earlier job
        # Where the replies of the jobs that it accepts go:
        self._has_spool = bool(host_id and catalog.spool)
        self.reply_host_id = EVERY_HOST if db.shared and not self._has_spool else host_id
        # What other hosts may want to hear of:
        self.work_changed = False  # a job has moved, or a queue has opened
        self.cancels = False  # a held job is cancelled or recalled
        self.schedules_changed = False  # one has been put or deleted at run time
        self.owed: set[str] = set()  # the hosts that have new replies to write
        # Work for `settle`:
        self.ended: list[Job] = []
        self.succeeded: list[Ticket] = []  # of jobs that were updated without being loaded
        self.chores = chores.Chores()
        # For the alerts:
        self.ends: list[Ticket | Job] = []  # only if the catalog has `notify`
        self.missed_ticks: list[tuple[str, int]] = []  # a schedule, and how many
        self.rejections: list[tuple[str, str]] = []  # a place, and the reason
        # For the writer's parts that run now and then:
        self.may_close_cycle = False
        self.ended_early = False  # some job will be overdue sooner than its times suggested

        self._new: dict[int, Job] = {}
        self._changed: dict[int, Job] = {}
        self._to_back: dict[int, Job] = {}  # of the ready queue
        self._to_front: dict[int, Job] = {}
        self._replies: dict[int, str] = {}
        self._last: int | None = None

    @property
    def db(self) -> Database:
        """The database, with every change to a job so far written, so that SQL sees it."""
        self._write_jobs()
        return self._db

    def numbers(self, count: int) -> int:
        """The first of `count` numbers never given before, for seqs, turns and tokens."""
        last = self._last
        if last is None:
            [(last,)] = self._db.usual_rows("counter", "SELECT last FROM counter")
        self._last = last + count
        return int(last + 1)

    def find(self, condition: str, *parameters: object) -> list[Job]:
        found = rows.select(self.db, condition, *parameters)
        return [self.loaded.setdefault(job.seq, job) for job in found]

    def load(self, seqs: Iterable[int]) -> list[Job]:
        """The jobs that still exist, in the order asked for."""
        seqs = list(seqs)
        if missing := [seq for seq in seqs if seq not in self.loaded]:
            for job in rows.select(self._db, "WHERE seq IN ?", missing):
                self.loaded[job.seq] = job
        return [self.loaded[seq] for seq in seqs if seq in self.loaded]

    def first_that_fit(self, seqs: list[int]) -> list[int]:
        """As many of the first of these jobs as are cheap to load at once, and at least one."""
        seqs = seqs[: chores.MOST_JOBS]
        if len(seqs) <= _FEW:
            return seqs
        weights = dict(self._db.rows(_WEIGHTS, seqs))
        total = 0
        for count, seq in enumerate(seqs, 1):
            total += weights.get(seq, 0)
            if total >= chores.MOST_BYTES:
                return seqs[:count]
        return seqs

    def by_id(self, ids: Iterable[str]) -> dict[str, Job]:
        ids = list(ids)
        return {job.id: job for job in self.find("WHERE id IN ?", ids)} if ids else {}

    def touch(self, job: Job) -> None:
        """Have a changed job written. That may happen at the next use of `db`."""
        if job.seq not in self._new:
            self._changed[job.seq] = job

    def move(self, job: Job, move: Move, front: bool = False) -> None:
        """A queued job joins the ready queue. To take one out, `ready_queue.leave` comes first."""
        state = state_after(job, move)
        if job.state is None:
            self._new[job.seq] = self.loaded[job.seq] = job
        else:
            self.tally[job.state, job.queue] -= 1
            self.touch(job)
            self.update_reply(job)
        self.tally[state, job.queue] += 1
        job.state = state
        job.waits_for = None
        job.timer, job.wake_at = timer_of(job)
        if state is State.QUEUED:
            (self._to_front if front else self._to_back)[job.seq] = job

    def wait(self, job: Job, reason: WaitsFor) -> None:
        self.move(job, Move.WAIT)
        job.waits_for = reason
        if reason is WaitsFor.CHILDREN:
            self.may_close_cycle |= job.attempts > 0  # else it has no children yet
        else:
            self.may_close_cycle |= reason is WaitsFor.LOCK or job.parent is not None

    def begin_stage(self, parent: Job, stage: Chore | None) -> None:
        notes = noted(parent)
        notes.stage = stage
        notes.position = 0
        self.touch(parent)
        if stage:
            self.chores.add(stage, [parent.seq])

    def set_result(self, job: Job, text: str | None) -> None:
        if text is None or len(text) <= results.LARGE:
            job.result = text
            return
        data = text.encode()
        job.result_key = self.numbers(1)
        job.result_size = len(data)
        results.append(self._db, job.result_key, 0, data)

    def put_back(self, job: Job) -> None:
        """Return a queued job with no timer to the front of its queue. Its row needs no write."""
        self._to_front[job.seq] = job

    def recall(self, host: Host, seqs: Iterable[int]) -> None:
        """Have a host give these jobs back. Any that has started is loaded anew when it ends."""
        host.recalled.update(seqs)
        self.cancels = True

    def end(self, job: Job, state: State, error: Error | None = None, at: float = 0) -> None:
        self.move(job, ENDING_MOVES[state])
        job.finished_at = at or self.now
        if error:
            job.error = encode(error).decode()
        self.ended.append(job)
        self.finished.append(job.id)
        self.update_reply(job)

    def fail(self, job: Job, error: Error) -> None:
        """End a job that no attempt of its own has failed, and log why."""
        self.end(job, State.FAILED, error)
        self.note(WARNING, "job failed", job, error=error.message)

    def update_reply(self, job: Job) -> None:
        if job.notes and job.notes.reply:
            self._replies[job.seq] = job.notes.host_id

    def note(self, level: int, message: str, job: Job, **fields: object) -> None:
        self.events.append(Event(level, message, {"job": job.id, "task": job.task, **fields}))

    def flush(self) -> None:
        """Write all that is pending. Only SQL that reads the table `counts` needs this call."""
        self._write_jobs()
        if changes := [(str(state), queue, n) for (state, queue), n in self.tally.items() if n]:
            self.work_changed = True
            columns = ("state", "queue", "jobs")
            self._db.insert("counts", columns, changes, on_conflict=_ADD_TO_COUNT)
        self.tally.clear()

    def _write_jobs(self) -> None:
        if self._new:
            rows.insert(self._db, list(self._new.values()))
            self._new.clear()
        if self._changed:
            rows.update(self._db, list(self._changed.values()))
            self._changed.clear()
        if self._to_back:
            self._join(self._to_back, front=False)
        if self._to_front:
            self._join(self._to_front, front=True)
        if self._replies:
            self._owe_replies()

    def _join(self, jobs: dict[int, Job], front: bool) -> None:
        self.work_changed = True
        queued = [job for job in jobs.values() if job.state is State.QUEUED]
        ready_queue.join(self._db, queued, self.numbers, self.catalog.lanes, front)
        jobs.clear()

    def _owe_replies(self) -> None:
        everywhere = set()
        if EVERY_HOST in self._replies.values():
            everywhere = {each for (each,) in self._db.rows(_LIVE_SPOOLS)}
            if self._has_spool:
                everywhere.add(self.host_id)
        owed = [
            (seq, host_id)
            for seq, target in self._replies.items()
            for host_id in (everywhere if target == EVERY_HOST else [target])
        ]
        self.owed.update(host_id for _, host_id in owed)
        turns = enumerate(owed, self.numbers(len(owed)))
        self._db.insert("replies", ("turn", "seq", "home"), [(t, *rest) for t, rest in turns])
        self._replies.clear()

    def close(self) -> None:
        """Write everything. The commit follows."""
        assert not (self.ended or self.succeeded), "settle comes first"
        if left := self.chores.left_over():
            chores.save(self._db, left, self.numbers(len(left)))
        self.flush()
        self.hosts.save()
        if self._last is not None:
            self._db.run("UPDATE counter SET last = ?", self._last)
