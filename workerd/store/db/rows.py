"""Jobs to rows and back."""

from itertools import groupby
from operator import attrgetter

import msgspec

from workerd.core.job import Job, Notes, State, Timer, WaitsFor
from workerd.store.db.database import Database, Row

LARGE_ARGS = 2000
_MANY = 128
COMMON_STATES = frozenset({State.QUEUED, State.SUCCEEDED})  # those of a plain job: no index
COLUMNS = ", ".join(f"jobs.{name}" for name in Job.__struct_fields__)
# In SQL, the bytes that loading a job takes beyond the usual.
WEIGHT = " + ".join(
    f"coalesce(octet_length({name}), 0)" for name in ("notes", "result", "error", "progress")
)
decode_notes = msgspec.json.Decoder(Notes).decode

# A lookup here is several times faster than a call of the enum.
_STATES = {each: each for each in (*State, None)}
_WAITS = {each: each for each in (*WaitsFor, None)}
_TIMERS = {each: each for each in (*Timer, None)}
_OWNER = ("dropped_by", "sender")
_FIXED = ("id", "task", "queue", "priority", "source", "args", "created_at", "size", *_OWNER)
_KEYS = ("unique_key", "lock_key", "tenant", "parent")
_CHANGING = tuple(
    name for name in Job.__struct_fields__ if name not in (*_FIXED, *_KEYS, "seq", "notes")
)
_DERIVED = ("rare_state", "open_key", "awaited_by", "notes")
_WHOLE = ("seq", *_FIXED, *_KEYS, *_CHANGING)
_LET_GO = dict.fromkeys(("lock_turn", "open_key", "awaited_by"))
_SHARED = (*_OWNER, "parent")  # by most of the plain jobs that come together
_PLAIN = ("seq", "id", "task", "queue", "priority", "source", "args", "size", "tenant")
_whole, _changing, _plain = attrgetter(*_WHOLE), attrgetter("seq", *_CHANGING), attrgetter(*_PLAIN)


def select(db: Database, condition: str, *parameters: object) -> list[Job]:
    return list(map(job_of, db.rows(f"SELECT {COLUMNS} FROM jobs {condition}", *parameters)))


def job_of(row: Row) -> Job:
    """`row` has a value for each field. Enums and notes come as text."""
    job = Job(*row)
    job.state = _STATES[job.state]
    job.waits_for = _WAITS[job.waits_for]
    job.timer = _TIMERS[job.timer]
    if job.notes is not None:
        job.notes = decode_notes(job.notes)  # type: ignore[arg-type]
    return job


def ended_among(db: Database, ids: list[str]) -> list[str]:
    found = db.rows("SELECT id FROM jobs WHERE id IN ? AND finished_at IS NOT NULL", ids)
    return [id for (id,) in found]


def payloads_of(db: Database, seqs: list[int]) -> dict[int, str]:
    return dict(db.rows("SELECT seq, args FROM payloads WHERE seq IN ?", seqs))


def insert(db: Database, jobs: list[Job]) -> None:
    large = _set_large_aside(db, jobs)
    names = _WHOLE + _DERIVED
    values = [_whole(job) + _derived(job) for job in jobs]
    if len(jobs) >= _MANY:  # most columns of a new job are empty, and binding each takes time
        columns = zip(names, zip(*values, strict=True), strict=True)
        used = {name: column for name, column in columns if column.count(None) < len(jobs)}
        names = tuple(used)
        values = list(zip(*used.values(), strict=True))
    db.insert("jobs", names, values)
    for job, args in large:
        job.args = args


def insert_plain(db: Database, jobs: list[Job], now: float) -> None:
    """The same for jobs that are queued at once and have no notes: most of them."""
    _set_large_aside(db, jobs)
    queued = {"state": "queued", "created_at": now, "due_at": now}
    for values, group in groupby(jobs, attrgetter(*_SHARED)):
        shared = dict(zip(_SHARED, values, strict=True))
        fixed = queued | shared | {"awaited_by": shared["parent"]}
        db.insert("jobs", _PLAIN, list(map(_plain, group)), fixed)


def update(db: Database, jobs: list[Job]) -> None:
    db.update("jobs", ("seq", *_CHANGING, *_DERIVED), [_changing(j) + _derived(j) for j in jobs])


def update_succeeded(db: Database, successes: list[Row], host: str) -> None:
    """The same for jobs that succeed at their first attempt, without loading them."""
    fixed = {"state": "succeeded", "attempts": 1, "host": host, **_LET_GO}
    db.update("jobs", ("seq", "started_at", "finished_at", "pid", "result"), successes, fixed)


def update_queued(db: Database, seqs: list[int]) -> None:
    """The same for waiting jobs with no timer that become queued."""
    changes = "state = 'queued', rare_state = NULL, waits_for = NULL"
    db.run(f"UPDATE jobs SET {changes} WHERE seq IN ?", seqs)


def _derived(job: Job) -> tuple[str | None, str | None, int | None, str | None]:
    unended = job.finished_at is None
    return (
        None if job.state in COMMON_STATES else job.state,
        job.unique_key if unended and job.started_at is None else None,
        job.parent if unended else None,
        None if job.notes is None else msgspec.json.encode(job.notes).decode(),
    )


def state_term(state: State) -> str:
    """The SQL for jobs in a state, through its index if it has one."""
    return f"{'state' if state in COMMON_STATES else 'rare_state'} = '{State(state)}'"


def _set_large_aside(db: Database, jobs: list[Job]) -> list[tuple[Job, str]]:
    large = [(job, job.args) for job in jobs if job.args and len(job.args) > LARGE_ARGS]
    if large:
        db.insert("payloads", ("seq", "args"), [(job.seq, args) for job, args in large])
        for job, args in large:
            job.args = None
            job.size = len(args)
    return large
