"""End jobs before their time: on request, or with their parent."""

from typing import Literal

from workerd.core.events import INFO
from workerd.core.job import ENDED, Job, State
from workerd.store.jobs import background, ready_queue
from workerd.store.jobs.transaction import Transaction


def cancel_jobs(tx: Transaction, jobs: list[Job]) -> None:
    """A held job is only marked: its host ends it. A parent ends with its last child."""
    background.cancel(tx, jobs)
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
    leave_ready_queue(tx, idle)
    for job in idle:
        tx.end(job, State.CANCELLED)
        tx.note(INFO, "job cancelled", job)
    for parent in parents:
        close_parent(tx, parent, "cancel")


def withdraw_jobs(tx: Transaction, jobs: list[Job]) -> None:
    """Cancel queued jobs, but none that has started. Only a job's host knows whether it has."""
    unheld = []
    for job in jobs:
        if host := tx.hosts.holder(job.queue, job.seq):
            host.withdrawing.add(job.seq)
            tx.recall(host, [job.seq])
        else:
            unheld.append(job)
    cancel_jobs(tx, unheld)


def close_parent(tx: Transaction, parent: Job, cause: Literal["cancel", "timeout"]) -> None:
    assert parent.notes
    parent.notes.closing = parent.notes.closing or cause
    parent.timer = parent.wake_at = None
    tx.touch(parent)
    cancel_jobs(tx, tx.find("WHERE awaited_by = ?", parent.seq))


def leave_ready_queue(tx: Transaction, jobs: list[Job]) -> None:
    if queued := [job for job in jobs if job.state == State.QUEUED]:
        ready_queue.leave(tx.db, queued)
