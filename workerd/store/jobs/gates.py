"""The gates that a job passes on its way to the ready queue: dependencies, time, then its lock."""

from collections.abc import Mapping

from msgspec.json import decode

from workerd.core.events import INFO, WARNING
from workerd.core.job import UNSUCCESSFUL, Error, Job, State, WaitsFor, has_expired
from workerd.core.moves import Move
from workerd.store.jobs.transaction import Transaction


def admit(tx: Transaction, jobs: list[Job], by_id: Mapping[str, Job]) -> None:
    """Start jobs on their way. `by_id` has those that they depend on."""
    free, edges = [], []
    for job in jobs:
        if not job.notes or not (ids := needs_of(job)):
            free.append(job)
            continue
        lost = [id for id in ids if id not in by_id or by_id[id].state in UNSUCCESSFUL]
        if lost:
            fail_for(tx, job, lost[0], by_id.get(lost[0]))
            continue
        # A met edge is kept too: it saves the result from retention until the job has read it.
        own = [(by_id[id].seq, job.seq, int(by_id[id].state == State.SUCCEEDED)) for id in ids]
        edges += own
        if all(met for *_, met in own):
            free.append(job)
        else:
            tx.wait(job, WaitsFor.MERGE if job.notes.merged_into else WaitsFor.AFTER)
    tx.db.insert("edges", ("needs", "job", "met"), edges)
    admit_when_due(tx, free)


def needs_of(job: Job) -> list[str]:
    if job.notes is None:
        return []
    return [job.notes.merged_into] if job.notes.merged_into else job.notes.after or []


def fail_for(tx: Transaction, job: Job, id: str, need: Job | None) -> None:
    fate = "is no longer kept" if need is None else f"ended as {need.state}"
    cause = f"it waited for job {id}, which {fate}"
    if need and need.error:
        error = decode(need.error, type=Error)
        cause = error.message if error.kind == "dependency" else f"{cause}: {error.message[:500]}"
    tx.end(job, State.FAILED, Error("dependency", cause))
    tx.note(WARNING, "job failed", job, error=cause)


def admit_when_due(tx: Transaction, jobs: list[Job]) -> None:
    due = []
    for job in jobs:
        if has_expired(job.notes, tx.now):
            expire(tx, job)
        elif job.due_at > tx.now:
            tx.move(job, Move.DELAY)
        else:
            if job.state != State.SCHEDULED:
                job.due_at = tx.now
            due.append(job)
    keys = list({job.lock_key for job in due if job.lock_key and job.lock_turn is None})
    held = "SELECT lock_key FROM jobs WHERE lock_key IN ? AND lock_turn = 0"
    taken = {key for (key,) in tx.db.rows(held, keys)} if keys else set()
    for job in due:
        if job.lock_key and job.lock_turn is None:
            job.lock_turn = tx.numbers(1) if job.lock_key in taken else 0
            taken.add(job.lock_key)
        if job.lock_turn:
            tx.wait(job, WaitsFor.LOCK)
        else:
            start(tx, job)


def start(tx: Transaction, job: Job) -> None:
    """Nothing holds the job back any more."""
    if job.notes and job.notes.gathers:
        tx.wait(job, WaitsFor.CHILDREN)
        tx.expanding.append(job)
    else:
        tx.move(job, Move.QUEUE)


def expire(tx: Transaction, job: Job) -> None:
    tx.end(job, State.EXPIRED)
    tx.note(INFO, "job expired", job)
