"""Jobs that wait in a step: for a time, a signal or a gather.

Whatever may end a wait only wakes the job. The wait ends when the job comes to it again (see
`steps.py`), so no signal goes to a wait that new code no longer has.
"""

from collections.abc import Iterable

from workerd.core.job import ENDED, Job, State, Timer, Wait, WaitsFor, noted
from workerd.core.moves import Move
from workerd.core.steps import gather_id
from workerd.store.db.database import Row
from workerd.store.jobs.cancel import cancel_jobs
from workerd.store.jobs.gates import admit_when_due
from workerd.store.jobs.transaction import Transaction

_NEXT_SIGNAL = """
    SELECT id, sent_at FROM signals WHERE seq = ? AND name = ? AND value IS NOT NULL
    ORDER BY turn LIMIT 1
"""


def awaited(job: Job) -> list[Wait]:
    """The open waits that its last attempt came to."""
    waits = job.notes.waits if job.notes else None
    return [wait for wait in (waits or {}).values() if wait.attempt == job.attempts]


def signal_for(tx: Transaction, job: Job, wait: Wait) -> str | None:
    """The id of the oldest unused signal, if that came in time, however late the job looks."""
    found: list[Row] = tx.db.rows(_NEXT_SIGNAL, job.seq, wait.name) if noted(job).signals else []
    return next((id for id, sent_at in found if wait.until is None or sent_at <= wait.until), None)


def gather_of(tx: Transaction, job: Job, wait: Wait) -> Job | None:
    id = gather_id(job.id, wait.name, wait.count)
    return tx.by_id([id]).get(id)


def is_past(tx: Transaction, wait: Wait) -> bool:
    return wait.until is not None and wait.until <= tx.now


def _is_over(tx: Transaction, job: Job, wait: Wait) -> bool:
    if wait.kind == "gather":
        gather = gather_of(tx, job, wait)
        return gather is None or gather.state in ENDED
    return is_past(tx, wait) or (wait.kind == "signal" and bool(signal_for(tx, job, wait)))


def suspend(tx: Transaction, job: Job) -> None:
    """Its attempt has ended at a wait, which may have come to its end since."""
    waits = awaited(job)
    job.due_at = tx.now
    if not waits or any(_is_over(tx, job, wait) for wait in waits):
        tx.move(job, Move.REQUEUE)
        return
    tx.wait(job, WaitsFor.STEP)
    tx.may_close_cycle |= any(wait.kind == "gather" for wait in waits)
    if times := [wait.until for wait in waits if wait.until is not None]:
        job.timer = Timer.DUE
        job.wake_at = job.due_at = min(times)


def wake(tx: Transaction, jobs: Iterable[Job]) -> None:
    """Those of these jobs for which a wait is over."""
    woken = [
        job
        for job in jobs
        if job.waits_for is WaitsFor.STEP and any(_is_over(tx, job, each) for each in awaited(job))
    ]
    for job in woken:
        job.due_at = tx.now
    admit_when_due(tx, woken)


def cancel_gathers(tx: Transaction, ended: list[Job]) -> None:
    """Of the jobs that were cancelled. A retry opens such a wait anew, which retries its gather."""
    ids = []
    for job in ended:
        if job.notes and job.notes.waits and job.state is State.CANCELLED:
            for wait in job.notes.waits.values():
                if wait.kind == "gather":
                    ids.append(gather_id(job.id, wait.name, wait.count))
                    wait.is_open = False
                    tx.touch(job)
    if ids:
        cancel_jobs(tx, list(tx.by_id(ids).values()))
