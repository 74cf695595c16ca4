"""End jobs before their time: on request, or with their parent."""

from typing import Literal

from workerd.core.events import INFO
from workerd.core.job import ENDED, Chore, Error, Job, State, WaitsFor, noted
from workerd.store.jobs import background, children, ready_queue
from workerd.store.jobs.transaction import Transaction


def can_be_cancelled(tx: Transaction, job: Job) -> bool:
    return job.state not in ENDED or background.has_processes(tx, job)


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
        elif job.waits_for is WaitsFor.CHILDREN:
            parents.append(job)
        else:
            idle.append(job)
    leave_ready_queue(tx, idle)
    tx.ended_early |= bool(idle)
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
    notes = noted(parent)
    parent.timer = parent.wake_at = None
    tx.touch(parent)
    if notes.stage is Chore.GATHER and cause == "timeout":
        return  # its children did end in time
    notes.closing = notes.closing or cause
    if notes.stage is not Chore.GATHER:
        tx.begin_stage(parent, Chore.CANCEL_CHILDREN)


def fail_parent(tx: Transaction, parent: Job, error: Error) -> None:
    """It ends at once, with no records. Its children follow."""
    tx.fail(parent, error)
    tx.begin_stage(parent, Chore.CANCEL_CHILDREN)


def cancel_children(tx: Transaction, seqs: list[int]) -> list[int]:
    batches, undone = children.next_batches(tx, Chore.CANCEL_CHILDREN, seqs)
    found = [child for batch in batches for child in batch.children]
    cancel_jobs(tx, tx.load(child.seq for child in found if child.state not in ENDED))
    children.await_ends(tx, [batch.parent for batch in batches if batch.last])
    return undone


def leave_ready_queue(tx: Transaction, jobs: list[Job]) -> None:
    if queued := [job for job in jobs if job.state == State.QUEUED]:
        ready_queue.leave(tx.db, queued)
