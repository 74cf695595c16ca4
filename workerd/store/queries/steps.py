"""A job's steps for people: its time line, and what it waits for."""

from msgspec import Raw, Struct
from msgspec.json import decode

from workerd.core.errors import quoted
from workerd.core.job import ENDED, Job, Wait
from workerd.core.parsing.values import show_duration
from workerd.core.record import NULL, raw, rfc3339
from workerd.core.steps import gather_id
from workerd.store.db.database import Database, Row
from workerd.store.jobs.waits import awaited

MOST_STEPS = 1000  # rows; of a job with more, the latest
_MOST_VALUE = 16_000  # bytes
_MOST_CHILDREN = 20  # that are listed for a gather
_MOST_GATHERS = 100  # whose children are looked up
_MOST_SIGNALS = 100
_ROWS = f"""
    SELECT kind, name, count, state, attempt, started_at, finished_at, octet_length(value),
        CASE WHEN octet_length(value) <= {_MOST_VALUE} OR (kind = 'step' AND state = 'failed')
        THEN value END
    FROM steps WHERE seq = ? AND state <> 'reopened' ORDER BY position DESC LIMIT {MOST_STEPS}
"""
_COUNT = "SELECT count(*) FROM steps WHERE seq = ? AND state <> 'reopened'"
_OF_GATHER = "FROM jobs WHERE parent = (SELECT seq FROM jobs WHERE id = ?)"
_CHILD_COUNTS = f"SELECT state, count(*) {_OF_GATHER} GROUP BY state"
_CHILDREN = f"""
    SELECT id, task, state {_OF_GATHER} ORDER BY state = 'succeeded', seq LIMIT {_MOST_CHILDREN}
"""
_SIGNALS = f"""
    SELECT name, sent_at FROM signals WHERE seq = ? AND value IS NOT NULL
    ORDER BY turn LIMIT {_MOST_SIGNALS}
"""


class Child(Struct):
    id: str
    task: str
    state: str


class Children(Struct):
    parent: str  # the id of the multi job that has them
    counts: dict[str, int]  # by state
    jobs: list[Child]  # the first, with those that have not succeeded ahead


class StepRecord(Struct, kw_only=True):
    kind: str
    name: str
    count: int  # which use of that name it is
    state: str  # succeeded, failed, timed_out or waiting; unfinished if the job does not wait there
    attempt: int
    started_at: str | None
    finished_at: str | None = None
    until: str | None = None  # the end of a sleep or a timeout that has yet to come
    value: Raw = NULL
    value_omitted: int | None = None  # the size of a value that is too large to list
    error: str | None = None
    children: Children | None = None


def time_line(db: Database, job: Job) -> dict[str, object]:
    """`steps` in the order of their starts, how many are left out, and the unused `signals`."""
    if job.notes is None:
        return {"steps": [], "earlier_steps": 0, "signals": []}
    found = db.rows(_ROWS, job.seq)
    steps = list(map(_finished, reversed(found)))
    steps += [_open(job, wait) for wait in (job.notes.waits or {}).values()]
    steps.sort(key=lambda step: step.started_at or "")
    for step in [step for step in steps if step.kind == "gather"][-_MOST_GATHERS:]:
        id = gather_id(job.id, step.name, step.count)
        jobs = [Child(*row) for row in db.rows(_CHILDREN, id)]
        step.children = Children(id, dict(db.rows(_CHILD_COUNTS, id)), jobs)
    total = db.rows(_COUNT, job.seq)[0][0] if len(found) == MOST_STEPS else len(found)
    unused = db.rows(_SIGNALS, job.seq) if job.notes.signals else []
    signals = [{"name": name, "sent_at": rfc3339(sent_at)} for name, sent_at in unused]
    return {"steps": steps, "earlier_steps": total - len(found), "signals": signals}


def _finished(row: Row) -> StepRecord:
    kind, name, count, state, attempt, started_at, finished_at, size, value = row
    step = StepRecord(
        kind=kind,
        name=name,
        count=count,
        state=state,
        attempt=attempt,
        started_at=rfc3339(started_at),
        finished_at=rfc3339(finished_at),
    )
    if value is None:
        step.value_omitted = size
    elif state == "failed":
        step.error = decode(value)["message"]
    else:
        step.value = raw(value)
    return step


def _open(job: Job, wait: Wait) -> StepRecord:
    is_awaited = job.state not in ENDED and wait.attempt == job.attempts
    return StepRecord(
        kind=wait.kind,
        name=wait.name,
        count=wait.count,
        state="waiting" if is_awaited else "unfinished",
        attempt=wait.attempt,
        started_at=rfc3339(wait.since),
        until=rfc3339(wait.until),
    )


def awaited_signals(job: Job) -> list[str]:
    waits = [] if job.state in ENDED else awaited(job)
    return [wait.name for wait in waits if wait.kind == "signal"]


def waiting_for(job: Job, now: float) -> str:
    waits = awaited(job)
    more = f"; and {len(waits) - 5:,} more" if len(waits) > 5 else ""
    return "; ".join(_describe(wait, now) for wait in waits[:5]) + more


def _describe(wait: Wait, now: float) -> str:
    name = quoted(wait.name, 200)
    if wait.kind == "gather":
        return f"the children of its gather {name}"
    what = f"the end of its sleep {name}" if wait.kind == "sleep" else f"the signal {name}"
    if wait.until is None:
        return what
    when = f"{rfc3339(wait.until)}, in {show_duration(max(wait.until - now, 0))}"
    return f"{what}: {when}" if wait.kind == "sleep" else f"{what}, or its timeout: {when}"
