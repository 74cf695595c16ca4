"""End jobs before their time: on request, at their expiry, or with their parent."""

from typing import Literal

from workerd.core.events import INFO
from workerd.core.job import ENDED, Job, State
from workerd.store import line
from workerd.store.admit import admit_when_due, expire
from workerd.store.transaction import Transaction

TIMERS_A_TRANSACTION = 2000


def cancel(tx: Transaction, jobs: list[Job]) -> None:
    """A held job is only marked: its host ends it. A parent ends with its last child."""
    idle, parents = [], []
    for job in jobs:
        if job.state in ENDED:
            continue
        if host := tx.hosts.holder(job.queue, job.seq):
            host.cancelling.add(job.seq)
            tx.cancels = True
        elif job.notes and job.notes.expanded:
            parents.append(job)
        else:
            idle.append(job)
    _leave_line(tx, idle)
    for job in idle:
        tx.end(job, State.CANCELLED)
        tx.note(INFO, "job cancelled", job)
    for parent in parents:
        _close(tx, parent, "cancel")


def _close(tx: Transaction, parent: Job, cause: Literal["cancel", "timeout"]) -> None:
    assert parent.notes
    parent.notes.closing = parent.notes.closing or cause
    parent.wake_at = None
    tx.touch(parent)
    cancel(tx, tx.find("WHERE awaited_by = ?", parent.seq))


def _leave_line(tx: Transaction, jobs: list[Job]) -> None:
    if queued := [job for job in jobs if job.state == State.QUEUED]:
        tx.flush()
        line.leave(tx.db, queued)


def fire_timers(tx: Transaction) -> None:
    due, overdue, parents = [], [], []
    woken = "WHERE wake_at <= ? ORDER BY wake_at, seq LIMIT ?"
    for job in tx.find(woken, tx.now, TIMERS_A_TRANSACTION):
        if job.state == State.SCHEDULED:
            due.append(job)
        elif job.notes and job.notes.expanded:
            parents.append(job)
        elif host := tx.hosts.holder(job.queue, job.seq):  # unless started, it expires on return
            job.wake_at = None
            tx.touch(job)
            tx.recall(host, [job.seq])
        else:
            overdue.append(job)
    _leave_line(tx, overdue)
    for job in overdue:
        expire(tx, job)
    admit_when_due(tx, due)
    for parent in parents:
        _close(tx, parent, "timeout")


def next_timer(tx: Transaction) -> float | None:
    tx.flush()
    soonest = tx.db.rows("SELECT min(wake_at) FROM jobs WHERE wake_at IS NOT NULL")
    moment: float | None = soonest[0][0]
    return moment
