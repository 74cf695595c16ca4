"""Act on jobs whose time has come: a delay, a retry, an expiry or a parent's timeout."""

from workerd.core.job import Timer
from workerd.store.jobs.cancel import close_parent, leave_ready_queue
from workerd.store.jobs.gates import admit_when_due, expire
from workerd.store.jobs.transaction import Transaction

TIMERS_A_TRANSACTION = 500
_DUE = "SELECT seq FROM jobs WHERE wake_at <= ? ORDER BY wake_at, seq LIMIT ?"
_NEXT = "SELECT min(wake_at) FROM jobs WHERE wake_at IS NOT NULL"


def due_timers(tx: Transaction) -> list[int]:
    return tx.first_that_fit([seq for (seq,) in tx.db.rows(_DUE, tx.now, TIMERS_A_TRANSACTION)])


def fire_timers(tx: Transaction, seqs: list[int]) -> None:
    due, overdue, parents = [], [], []
    for job in tx.load(seqs):
        if job.timer is Timer.DUE:
            due.append(job)
        elif job.timer is Timer.TIMEOUT:
            parents.append(job)
        elif host := tx.hosts.holder(job.queue, job.seq):  # unless started, it expires on return
            job.timer = job.wake_at = None
            tx.touch(job)
            tx.recall(host, [job.seq])
        else:
            overdue.append(job)
    leave_ready_queue(tx, overdue)
    for job in overdue:
        expire(tx, job)
    admit_when_due(tx, due)
    for parent in parents:
        close_parent(tx, parent, "timeout")


def next_timer(tx: Transaction) -> float | None:
    moment: float | None = tx.db.rows(_NEXT)[0][0]
    return moment
