"""Read the store for people: lists, one job in full, and the state of the queues."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from workerd.core.catalog import CALLBACK_QUEUE, Catalog, Queue, TenantLimits
from workerd.core.errors import NotOwned, printable, storable
from workerd.core.job import Job, State
from workerd.core.record import Attempt, Record, raw, rfc3339
from workerd.core.steps import GATHER_QUEUE
from workerd.core.verbs import VERB_QUEUE, VERBS
from workerd.store import open_database
from workerd.store.cluster import leases
from workerd.store.db import results, rows
from workerd.store.jobs import ready_queue, refusals
from workerd.store.jobs.hosts import Hosts
from workerd.store.jobs.privacy import Caller, may_read, same_submitter
from workerd.store.queries import steps, waiting
from workerd.store.queries.schedule_status import FIRST_PAGE, Choice, ScheduleStatus, list_schedules
from workerd.store.queries.tenants import TenantCounts, TenantStatus

# Their jobs are workerd's own bookkeeping, which would pass for work that was done or has failed.
_UNLISTED_QUEUES = (VERB_QUEUE, GATHER_QUEUE)
IS_LISTED = f"queue NOT IN {_UNLISTED_QUEUES}"
_IS_CHILD = "parent = (SELECT seq FROM jobs WHERE id = ?)"
_COUNTS = f"SELECT state, queue, jobs FROM counts WHERE jobs > 0 AND {IS_LISTED}"
_CONTROLS = "SELECT name, paused, next_start FROM queues"
_IDS_A_CHUNK = 1000


class Filter(Struct, kw_only=True):
    state: State | None = None
    task: str | None = None
    queue: str | None = None
    tenant: str | None = None
    parent: str | None = None  # an id
    since: float | None = None  # created at or after

    @property
    def takes_unlisted(self) -> bool:
        """Whether it asks for jobs by name, and so also finds workerd's own."""
        return bool(self.task or self.queue or self.parent)


class QueueStatus(Struct):
    name: str
    state: str  # open, paused, full or limited
    slots: int | None
    slots_in_use: int
    rate: float | None
    depth: int
    oldest_seconds: float
    jobs: dict[str, int]
    per_tenant: TenantLimits
    tenants: list[TenantStatus] = []  # the busiest, if they were asked for
    tenants_partial: bool = False  # there was too much to count, so those are lower bounds


class Reader:
    """One connection, for one thread at a time. Every call is a short snapshot of its own."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.db = open_database(catalog, write=False)

    def close(self) -> None:
        self.db.close()

    def _job(self, id: str) -> Job | None:
        return next(iter(rows.select(self.db, "WHERE id = ?", printable(id))), None)

    def record_for(self, id: str, sender: str | None) -> Record | None:
        """Raises NotOwned if the job is closed to that sender."""
        with self.db.reading():
            job = self._job(id)
            if job is None:
                return None
            if may_read(self.catalog, Caller(sender), job):
                return results.records_of(self.db, [job])[0]
        raise NotOwned(
            f"job {id} is stored already and belongs to another submitter, so its record is "
            "closed to this token; wait with the token that sent it, or one that may `read`"
        )

    def _where(self, chosen: Filter) -> tuple[str, list[object]]:
        terms: dict[str, object] = {
            "task = ?": chosen.task and printable(chosen.task),
            "queue = ?": chosen.queue and printable(chosen.queue),
            "tenant = ?": chosen.tenant and storable(chosen.tenant),
            _IS_CHILD: chosen.parent and printable(chosen.parent),
            "created_at >= ?": chosen.since,
        }
        terms = {term: value for term, value in terms.items() if value is not None}
        conditions = list(terms)
        if not chosen.takes_unlisted:
            conditions.append(IS_LISTED)
        if chosen.state:
            conditions.append(rows.state_term(chosen.state))
        return " AND ".join(["1 = 1", *conditions]), list(terms.values())

    def most(self, chosen: Filter) -> int:
        """An upper bound on the matches, so that a scan can stop at the last of them."""
        return sum(
            count
            for state, queue, count in self.db.rows("SELECT state, queue, jobs FROM counts")
            if chosen.state in (None, state) and chosen.queue in (None, queue)
            if chosen.takes_unlisted or queue not in _UNLISTED_QUEUES
        )

    def page(self, chosen: Filter, limit: int, cursor: int = 0) -> tuple[list[Record], int]:
        """Records, newest first, and the cursor of the next page, or 0 after the last."""
        where, parameters = self._where(chosen)
        with self.db.reading():
            condition = f"WHERE {where} AND seq < ? ORDER BY seq DESC LIMIT ?"
            wanted = min(limit + 1, self.most(chosen))  # one more shows that a page follows
            jobs = rows.select(self.db, condition, *parameters, cursor or 1 << 62, wanted)
            next_cursor = jobs[limit - 1].seq if 0 < limit < len(jobs) else 0
            return results.records_of(self.db, jobs[:limit]), next_cursor

    def count(self, chosen: Filter) -> int:
        where, parameters = self._where(chosen)
        with self.db.reading():
            if chosen == Filter(state=chosen.state, queue=chosen.queue):
                return self.most(chosen)
            return int(self.db.rows(f"SELECT count(*) FROM jobs WHERE {where}", *parameters)[0][0])

    def ids(self, chosen: Filter) -> Iterator[list[str]]:
        """The ids of the matches that exist now, oldest first, a chunk at a time."""
        where, parameters = self._where(chosen)
        with self.db.reading():
            after = 0
            last = self.db.rows("SELECT last FROM counter")[0][0]
        query = (
            f"SELECT seq, id FROM jobs WHERE {where} AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
        )
        while True:
            with self.db.reading():
                found = self.db.rows(query, *parameters, after, last, _IDS_A_CHUNK)
            if not found:
                return
            yield [id for _, id in found]
            after = found[-1][0]

    def awaited_signals(self, id: str) -> list[str]:
        with self.db.reading():
            job = self._job(id)
        return steps.awaited_signals(job) if job else []

    def details(self, id: str, missing_code: str = "") -> dict[str, Any] | None:
        """The record, with `history`, `waiting_for`, `children`, `callbacks` and its steps.

        `missing_code` is why this host's daemon cannot load the job's task, if it cannot.
        """
        with self.db.reading() as now:
            job = self._job(id)
            if job is None:
                return None
            [record] = results.records_of(self.db, [job])
            notes = job.notes
            by_state = "SELECT state, count(*) FROM jobs WHERE parent = ? GROUP BY state"
            children = dict(self.db.rows(by_state, job.seq)) if notes and notes.gathers else None
            sent = notes.deliveries if notes else None
            deliveries = rows.select(self.db, "WHERE id IN ? ORDER BY seq", sent) if sent else []
            return asdict(record) | {
                "history": self._history(job),
                "waiting_for": self._waiting_for(job, now, missing_code),
                "children": children,
                "refusals": refusals.of_job(self.db, job.id),
                **steps.time_line(self.db, job),
                "callbacks": [
                    {
                        "id": each.id,
                        "url": notes.callback.url if notes and notes.callback else None,
                        "state": each.state,
                        "attempts": each.attempts,
                        "error": raw(each.error),
                    }
                    for each in deliveries
                ],
            }

    def refusals(self, id: str) -> list[dict[str, str | None]]:
        """Of what was sent under this id or about it, whether or not there is such a job."""
        with self.db.reading():
            return refusals.of_job(self.db, printable(id))

    def is_verb_of(self, id: str, sender: str | None) -> bool:
        with self.db.reading():
            job = self._job(id)
        return job is not None and job.task in VERBS and same_submitter(Caller(sender), job)

    def _history(self, job: Job) -> list[Attempt]:
        stored = self.db.rows(
            "SELECT number, outcome, pid, host, started_at, finished_at, error FROM attempts "
            "WHERE seq = ? ORDER BY number",
            job.seq,
        )
        unlisted = job.attempts > (stored[-1][0] if stored else 0)
        if unlisted and job.state in (State.RUNNING, State.SUCCEEDED):
            last = (job.pid, job.host, job.started_at, job.finished_at, None)
            stored.append((job.attempts, job.state, *last))
        return [
            Attempt(
                number=number,
                outcome=outcome,
                pid=pid,
                host=host,
                started_at=rfc3339(started),
                finished_at=rfc3339(finished),
                duration=round(finished - started, 6) if finished else None,
                error=raw(error),
            )
            for number, outcome, pid, host, started, finished, error in stored
        ]

    def _waiting_for(self, job: Job, now: float, missing_code: str) -> str | None:
        if job.state != State.QUEUED:
            return waiting.before_the_queue(self.db, job, now)
        queue_state = self._queues(now)[job.queue].state
        return waiting.in_the_queue(self.db, self.catalog, job, now, queue_state, missing_code)

    def output(self, id: str) -> tuple[str, dict[int, bytes]] | None:
        """The job's state, and what each attempt printed, by its number."""
        with self.db.reading():
            job = self._job(id)
            if job and job.notes and job.notes.merged_into:
                job = self._job(job.notes.merged_into) or job
            if job is None:
                return None
            printed = "SELECT number, output FROM attempts WHERE seq = ? AND output IS NOT NULL"
            return str(job.state), dict(self.db.rows(f"{printed} ORDER BY number", job.seq))

    def schedules(
        self, count: int = 3, start: float | None = None, chosen: Choice = FIRST_PAGE
    ) -> list[ScheduleStatus]:
        """Each with its next `count` ticks after `start`, or else after now."""
        return list_schedules(self.db, self.catalog, count, start, chosen)

    def identity(self) -> str:
        """Tells this store from every other, by whatever address it is reached."""
        with self.db.reading():
            [(name,)] = self.db.rows("SELECT name FROM identity")
        return str(name)

    def hosts(self) -> list[dict[str, Any]]:
        """Every daemon on a shared store, each as its own `status` has it."""
        return leases.list_hosts(self.db) if self.db.shared else []

    def queues(self) -> dict[str, QueueStatus]:
        with self.db.reading() as now:
            return self._queues(now)

    def queues_with_tenants(self) -> dict[str, QueueStatus]:
        with self.db.reading() as now:
            queues = self._queues(now)
            hosts = Hosts(self.db)
            for queue in queues.values():
                if queue.depth or queue.slots_in_use:
                    counts = TenantCounts(self.db, hosts, queue.name)
                    queue.tenants = counts.busiest()
                    queue.tenants_partial = counts.is_partial
            return queues

    def _queues(self, now: float) -> dict[str, QueueStatus]:
        counts: dict[str, dict[str, int]] = {name: {} for name in self.catalog.queues}
        del counts[CALLBACK_QUEUE]  # listed only once it has jobs
        for state, name, count in self.db.rows(_COUNTS):
            counts.setdefault(name, {})[state] = count
        controls = {row[0]: row[1:] for row in self.db.rows(_CONTROLS)}
        hosts = Hosts(self.db)
        found = {}
        for name, jobs in counts.items():
            queue = self.catalog.queues.get(name) or Queue()
            in_use = hosts.in_use(name)
            paused, next_start = controls.get(name, (0, 0))
            depth = jobs.get(State.QUEUED, 0)
            state = "open"
            if paused:
                state = "paused"
            elif queue.slots and in_use >= queue.slots:
                state = "full"
            elif queue.rate and depth and next_start > now:
                state = "limited"
            oldest = ready_queue.oldest(self.db, name) if depth else None
            age = round(max(now - oldest, 0), 3) if oldest else 0
            found[name] = QueueStatus(
                name, state, queue.slots, in_use, queue.rate, depth, age, jobs, queue.per_tenant
            )
        return found


def totals(queues: dict[str, QueueStatus]) -> dict[str, int]:
    """How many jobs are in each state."""
    return {str(state): sum(each.jobs.get(state, 0) for each in queues.values()) for state in State}
