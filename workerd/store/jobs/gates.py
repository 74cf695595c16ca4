"""The gates that a job passes on its way to the ready queue: dependencies, time, then its lock."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.json import decode

from workerd.core.catalog import Task
from workerd.core.events import INFO
from workerd.core.job import (
    ENDED,
    UNSUCCESSFUL,
    Chore,
    Error,
    Job,
    State,
    Timer,
    WaitsFor,
    has_expired,
    noted,
)
from workerd.core.moves import Move
from workerd.core.steps import GATHER_TASK
from workerd.store.db import results
from workerd.store.jobs.privacy import may_read
from workerd.store.jobs.transaction import Transaction

_NEEDS = f"SELECT id, seq, state, {results.SIZE} FROM jobs WHERE id IN ?"
_HELD_LOCKS = "SELECT lock_key FROM jobs WHERE lock_key IN ? AND lock_turn = 0"
_RENEW_EDGE = "ON CONFLICT (needs, job) DO UPDATE SET met = excluded.met"


class Need(NamedTuple):
    """A job that another waits for. One may wait for very many, so they are not loaded."""

    seq: int
    state: str | None
    result_size: int


def needs_of(job: Job) -> list[str]:
    if job.notes is None:
        return []
    return [job.notes.merged_into] if job.notes.merged_into else job.notes.after or []


def find_needs(tx: Transaction, ids: Iterable[str]) -> dict[str, Need]:
    ids = list(set(ids))
    return {row[0]: Need(*row[1:]) for row in tx.db.rows(_NEEDS, ids)} if ids else {}


def admit(
    tx: Transaction, jobs: list[Job], needs: dict[str, Need] | None = None, linked: bool = False
) -> None:
    """Start jobs on their way, in order. `linked` says that they have their edges already.

    An edge is unmet while its job waits for it. A met one keeps the needed job from retention.
    """
    if needs is None:
        needs = find_needs(tx, (id for job in jobs for id in needs_of(job)))
    if needs:
        _load_deciding_needs(tx, jobs, needs)
    free, edges = [], []
    for job in jobs:
        if not job.notes or not (ids := needs_of(job)):
            free.append(job)
            continue
        states = {id: _state_of(tx, needs[id]) for id in ids if id in needs}
        if _pass_dependencies(tx, job, states, needs):
            free.append(job)
        elif not job.finished_at:
            edges += [(needs[id].seq, job.seq, int(states[id] in ENDED)) for id in states]
            continue
        if not linked:
            edges += [(needs[id].seq, job.seq, 1) for id in states]
    admit_when_due(tx, free)
    if edges:
        tx.db.insert("edges", ("needs", "job", "met"), edges, on_conflict=_RENEW_EDGE)


def _load_deciding_needs(tx: Transaction, jobs: list[Job], needs: dict[str, Need]) -> None:
    """For each job, the first need whose outcome it takes over. One query loads them all."""
    seqs = set()
    for job in jobs:
        decisive = ENDED if job.notes and job.notes.merged_into else UNSUCCESSFUL
        for id in needs_of(job):
            if id in needs and _state_of(tx, needs[id]) in decisive:
                seqs.add(needs[id].seq)
                break
    tx.load(seqs)


def _state_of(tx: Transaction, need: Need) -> str | None:
    """It may have changed since it was looked up."""
    return tx.loaded[need.seq].state if need.seq in tx.loaded else need.state


def _pass_dependencies(
    tx: Transaction, job: Job, states: dict[str, str | None], needs: dict[str, Need]
) -> bool:
    """Returns whether the job may go on. If not, it has ended or it waits."""
    first = noted(job).merged_into
    if first and states.get(first) in ENDED:
        _share_outcome(tx, job, tx.loaded[needs[first].seq])
        return False
    for id in needs_of(job):
        if id not in states:
            cause = f"it waited for job {id}, which is unknown or no longer kept"
            tx.fail(job, Error("dependency", cause))
            return False
        if states[id] in UNSUCCESSFUL:
            cause = _cause_of(tx, job, tx.loaded[needs[id].seq])
            tx.fail(job, Error("dependency", cause))
            return False
    if any(state != State.SUCCEEDED for state in states.values()):
        tx.wait(job, WaitsFor.MERGE if first else WaitsFor.AFTER)
        return False
    size = sum(needs[id].result_size for id in states)
    too_large = noted(job).needs_too_large = size > tx.catalog.limits.handed_on
    job.needs_size = size if size > results.LARGE and not too_large else None
    return True


def _share_outcome(tx: Transaction, job: Job, first: Job) -> None:
    assert first.state
    if not may_read(tx.catalog, job, first):
        _share_state_alone(tx, job, first.state)
        return
    job.result = first.result
    job.result_key = first.result_key
    job.result_size = first.result_size
    noted(job).result_omitted = first.notes.result_omitted if first.notes else None
    job.error = first.error
    job.started_at = first.started_at
    job.pid = first.pid
    job.host = first.host
    tx.end(job, first.state)


def _share_state_alone(tx: Transaction, job: Job, state: State) -> None:
    cause = f"it was merged into job {noted(job).merged_into}, which belongs to another submitter"
    if state is State.SUCCEEDED:
        noted(job).result_omitted = cause
    tx.end(job, state, Error("dependency", cause) if state is State.FAILED else None)


def _cause_of(tx: Transaction, job: Job, need: Job) -> str:
    cause = f"it waited for job {need.id}, which ended as {need.state}"
    if not need.error or not may_read(tx.catalog, job, need):
        return cause
    error = decode(need.error, type=Error)
    return error.message if error.kind == "dependency" else f"{cause}: {error.message[:500]}"


def admit_when_due(tx: Transaction, jobs: list[Job]) -> None:
    keys = list({job.lock_key for job in jobs if job.lock_key and job.lock_turn is None})
    taken = {key for (key,) in tx.db.rows(_HELD_LOCKS, keys)} if keys else set()
    for job in jobs:
        if has_expired(job.notes, tx.now):
            expire(tx, job)
            continue
        if job.due_at > tx.now:
            tx.move(job, Move.DELAY)
            continue
        if job.state is not State.SCHEDULED:
            job.due_at = tx.now
        if job.lock_key and job.lock_turn is None:
            job.lock_turn = tx.numbers(1) if job.lock_key in taken else 0
            taken.add(job.lock_key)
        if job.lock_turn:
            tx.wait(job, WaitsFor.LOCK)
        else:
            start(tx, job)


def start(tx: Transaction, job: Job) -> None:
    """Nothing holds the job back any more."""
    if not (job.notes and job.notes.gathers):
        tx.move(job, Move.QUEUE)
        return
    job.notes.expires_at = None
    job.notes.closing = ""
    tx.wait(job, WaitsFor.CHILDREN)
    if job.task != GATHER_TASK:
        job.timer = Timer.TIMEOUT
        job.wake_at = tx.now + timeout_of(tx, job)
    if job.attempts:
        tx.begin_stage(job, Chore.RETRY_CHILDREN)
    else:
        job.notes.next_child = 0
        tx.begin_stage(job, Chore.MAKE_CHILDREN)
    job.attempts += 1
    job.started_at = tx.now


def timeout_of(tx: Transaction, parent: Job) -> float:
    return (tx.catalog.tasks.get(parent.task) or Task()).timeout


def expire(tx: Transaction, job: Job) -> None:
    tx.end(job, State.EXPIRED)
    tx.note(INFO, "job expired", job)
