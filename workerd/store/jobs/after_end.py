"""Everything that follows from a job's end: at once if that is little, and else as chores."""

from collections import Counter
from collections.abc import Callable

from workerd.core.attempt import Ticket
from workerd.core.job import Chore, Job, WaitsFor, noted
from workerd.store import cursors
from workerd.store.jobs import (
    cancel,
    chores,
    dependents,
    follow_ups,
    gather,
    multi,
    retention,
    waits,
)
from workerd.store.jobs.abandon import abandon, reason_for
from workerd.store.jobs.chores import Allowance, Stored
from workerd.store.jobs.gates import start
from workerd.store.jobs.transaction import Transaction

# Each takes the seqs of its jobs, and returns those that the allowance did not reach.
_WORK: dict[Chore, Callable[[Transaction, list[int]], list[int]]] = {
    Chore.WAKE: dependents.wake,
    Chore.ADMIT: dependents.admit_woken,
    Chore.FOLLOW_UP: follow_ups.follow_up,
    Chore.RETRY_CHILDREN: multi.retry_children,
    Chore.MAKE_CHILDREN: multi.make_children,
    Chore.ADMIT_CHILDREN: multi.admit_children,
    Chore.CANCEL_CHILDREN: cancel.cancel_children,
    Chore.GATHER: gather.gather,
    Chore.REMOVE: retention.remove_children,
}
_NEXT_HOLDERS = """
    SELECT (
        SELECT seq FROM jobs AS successor WHERE successor.lock_key = freed.lock_key
        AND successor.lock_turn >= 0 ORDER BY successor.lock_turn LIMIT 1
    ) FROM (SELECT DISTINCT lock_key FROM jobs WHERE seq IN ?) AS freed
"""


def settle(tx: Transaction) -> None:
    """One end can bring others. Go on until none does, or the allowance is spent."""
    _follow_ends(tx)
    while round_ := tx.chores.next_round():
        kind, seqs = round_
        tx.chores.postpone(kind, _WORK[kind](tx, seqs))
        _follow_ends(tx)


def resume(tx: Transaction, stored: Stored, seqs: list[int], allowance: Allowance) -> None:
    """Do some of the chores that an earlier transaction left, with an allowance of their own."""
    tx.chores.allowance = allowance
    allowance.takes_large = True
    undone = _WORK[stored.kind](tx, seqs)
    allowance.takes_large = False
    chores.remove(tx.db, stored, set(seqs).difference(undone))


def give_up(tx: Transaction, stored: Stored, seq: int, cause: str) -> None:
    """Drop a chore that cannot be done, and fail the job that it would leave stranded."""
    chores.remove(tx.db, stored, [seq])
    if stored.kind is Chore.WAKE:
        for dependent in dependents.unlink(tx, seq):
            abandon(tx, dependent, reason_for("the end of its wait", cause))
        return
    for job in tx.load([seq]):
        if stored.kind is Chore.FOLLOW_UP:
            noted(job).follow_up_owed = False
            tx.touch(job)
        if stored.kind is Chore.GATHER:
            gather.discard(tx, job)
        abandon(tx, seq, reason_for(f'its step "{stored.kind}"', cause))
        if stored.kind is Chore.CANCEL_CHILDREN:  # which a failed parent would try again
            tx.begin_stage(job, None)


def _follow_ends(tx: Transaction) -> None:
    """The work that is in proportion to the number of jobs that ended."""
    while tx.ended or tx.succeeded:
        ended = tx.ended
        both: list[Ticket | Job] = [*tx.succeeded, *ended]
        tx.ended, tx.succeeded = [], []
        if tx.catalog.notify:
            tx.ends += both
        holders = [each.seq for each in both if each.lock_turn is not None]
        for job in ended:
            if job.lock_turn is not None:
                job.lock_turn = None
                tx.touch(job)
        follow_ups.owe(tx, ended)
        if holders:
            _pass_locks(tx, holders)
        if ended:
            cursors.record_ends(tx.db, ended)
            dependents.stop_waiting(tx, ended)
            waits.cancel_gathers(tx, ended)
        if dependents.any_job_waits(tx):
            tx.chores.add(Chore.WAKE, [each.seq for each in both])
        if parents := Counter([each.parent for each in both if each.parent]):
            multi.count_ends(tx, parents)
            waits.wake(tx, tx.load(parents))


def _pass_locks(tx: Transaction, holders: list[int]) -> None:
    for successor in tx.load(sorted(seq for (seq,) in tx.db.rows(_NEXT_HOLDERS, holders) if seq)):
        if not successor.lock_turn:  # it has the lock already
            continue
        successor.lock_turn = 0
        tx.touch(successor)
        if successor.waits_for is WaitsFor.LOCK:  # else it was claimed along with the last holder
            successor.due_at = tx.now
            start(tx, successor)
