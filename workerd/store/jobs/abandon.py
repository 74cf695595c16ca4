"""Fail a job that workerd itself cannot carry on with, whatever its state."""

from workerd.core.events import ERROR
from workerd.core.job import ENDED, Error, State, WaitsFor
from workerd.store.jobs.cancel import fail_parent, leave_ready_queue
from workerd.store.jobs.transaction import Transaction


def reason_for(what: str, cause: str) -> str:
    return f"{what} cannot be stored; please report that: {cause}"


def abandon(tx: Transaction, seq: int, reason: str) -> None:
    for job in tx.load([seq]):
        tx.note(ERROR, "job abandoned", job, error=reason)
        if job.state in ENDED:
            continue
        if job.waits_for is WaitsFor.CHILDREN:
            fail_parent(tx, job, Error("exception", reason))
            continue
        if host := tx.hosts.holder(job.queue, job.seq):
            host.let_go(job.queue, job.seq)
        else:
            leave_ready_queue(tx, [job])
        tx.end(job, State.FAILED, Error("exception", reason))
