"""Everything that follows from a job's end, in the same transaction as the end itself."""

from collections import Counter

from msgspec.json import encode

from workerd.core.attempt import Ticket
from workerd.core.catalog import CALLBACK_QUEUE, CALLBACK_TASK, Task
from workerd.core.job import Job, State, WaitsFor
from workerd.core.record import Record, record_of
from workerd.store.db import rows
from workerd.store.db.database import ONE_LOOKUP
from workerd.store.jobs import multi
from workerd.store.jobs.accept import accept
from workerd.store.jobs.gates import admit_when_due, fail_for, needs_of, start
from workerd.store.jobs.transaction import Transaction
from workerd.store.schedules import cursors

_FAILURE = "@failure."


def settle(tx: Transaction) -> None:
    """One end can bring others, so go on until none does."""
    while tx.ended or tx.succeeded or tx.expanding:
        ended = tx.ended
        both: list[Ticket | Job] = [*tx.succeeded, *ended]
        tx.ended, tx.succeeded = [], []
        holders = [each.seq for each in both if each.lock_turn == 0]
        for job in ended:
            if job.lock_turn is not None:
                job.lock_turn = None
                tx.touch(job)
        if holders:
            _pass_locks(tx, holders)
        if ended:
            _follow_up(tx, ended)
            cursors.record_ends(tx.db, ended)
            if needy := [job.seq for job in ended if needs_of(job)]:
                tx.db.run("DELETE FROM edges WHERE job IN ?", needy)
        if both:
            _wake_dependents(tx, [each.seq for each in both])
        if parents := Counter([each.parent for each in both if each.parent]):
            multi.count_ends(tx, parents)
            multi.gather(tx, list(parents))
        if tx.expanding and not tx.ended:
            parent = tx.expanding.pop(0)
            if parent.state == State.WAITING:
                multi.expand(tx, parent)


def _pass_locks(tx: Transaction, holders: list[int]) -> None:
    heirs = (
        "SELECT (SELECT seq FROM jobs AS heir WHERE heir.lock_key = holder.lock_key "
        "AND heir.lock_turn > 0 ORDER BY heir.lock_turn LIMIT 1) "
        "FROM jobs AS holder WHERE holder.seq IN ?"
    )
    for heir in tx.load(sorted(seq for (seq,) in tx.db.rows(heirs, holders) if seq)):
        heir.lock_turn, heir.due_at = 0, tx.now
        start(tx, heir)


def _wake_dependents(tx: Transaction, ended: list[int]) -> None:
    if not tx.db.usual_rows("edges", "SELECT 1 FROM edges LIMIT 1"):
        return
    edges = tx.db.rows(
        "UPDATE edges SET met = 1 WHERE needs IN ? AND met = 0 RETURNING job, needs", ended
    )
    if not edges:
        return
    tx.load({seq for edge in edges for seq in edge})
    hopeful = set()
    for seq, needs in sorted(edges):
        job, need = tx.loaded[seq], tx.loaded[needs]
        if job.state != State.WAITING:
            continue
        if job.waits_for is WaitsFor.MERGE:
            job.result, job.error, job.started_at = need.result, need.error, need.started_at
            job.pid, job.host = need.pid, need.host
            assert need.state
            tx.end(job, need.state)
        elif need.state == State.SUCCEEDED:
            hopeful.add(seq)
        else:
            fail_for(tx, job, need.id, need)
    unmet = f"SELECT 1 FROM edges WHERE job = jobs.seq AND met = 0 {ONE_LOOKUP}"
    ready = tx.find(f"WHERE seq IN ? AND NOT EXISTS ({unmet}) ORDER BY seq", list(hopeful))
    admit_when_due(tx, [job for job in ready if job.state == State.WAITING])


def _follow_up(tx: Transaction, ended: list[Job]) -> None:
    """Callbacks and `on_failure` tasks are jobs of their own, so neither can rerun the work."""
    tasks, followers = tx.catalog.tasks, []
    for job in ended:
        task, notes = tasks.get(job.task), job.notes
        callback = notes.callback if notes else None
        own_failure = job.state == State.FAILED and not (
            notes and (notes.merged_into or notes.invalid)
        )
        handler = task.on_failure if task and own_failure and _FAILURE not in job.id else ""
        if not callback and not handler:
            continue
        record = record_of(rows.with_args(tx.db, [job])[0])
        if notes and callback:
            grab = task is not None and task.builtin == "grab"
            args = encode(
                {"url": callback.url, "format": callback.format, "record": record, "grab": grab}
            )
            id = f"{job.id}@callback.{tx.numbers(1)}"
            followers.append(Job(id, CALLBACK_TASK, CALLBACK_QUEUE, 0, "callback", args.decode()))
            notes.deliveries = [*(notes.deliveries or ()), id]
            tx.touch(job)
        if handler in tasks:
            target = tasks[handler]
            args = encode(_handed_to(target, record))
            id = f"{job.id}{_FAILURE}{tx.numbers(1)}"
            followers.append(
                Job(id, handler, target.queue, target.priority, "on_failure", args.decode())
            )
    accept(tx, followers, fresh_ids=True)


def _handed_to(task: Task, record: Record) -> object:
    """The arguments of an `on_failure` job."""
    if task.builtin:
        return {"args": record} if task.builtin == "script" and "args" not in task.args else None
    return [record] if task.call else record
