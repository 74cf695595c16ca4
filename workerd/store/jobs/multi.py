"""Multi jobs: a parent is a waiting row that becomes children, and later gathers their records."""

from collections import Counter
from operator import attrgetter

from msgspec.json import decode, encode

from workerd.core.catalog import Task
from workerd.core.events import INFO, WARNING
from workerd.core.job import UNSUCCESSFUL, Error, Job, State, Timer, WaitsFor, noted
from workerd.core.moves import Move
from workerd.core.parsing.values import show_duration
from workerd.core.record import record_of
from workerd.core.validate import Validator
from workerd.store.db import rows
from workerd.store.db.database import ONE_LOOKUP
from workerd.store.jobs.accept import accept
from workerd.store.jobs.gates import admit, needs_of
from workerd.store.jobs.transaction import Transaction

_BY_SEQ = attrgetter("seq")  # ORDER BY would tempt PostgreSQL to walk the primary key
_LARGEST_VALUE = 900_000_000  # both databases stop at about 1 GB


def expand(tx: Transaction, parent: Job) -> None:
    """Make the children; or, for a parent that is retried, retry those that did not succeed."""
    notes = noted(parent)
    made = sorted(tx.find("WHERE parent = ?", parent.seq), key=_BY_SEQ)
    if made:
        done = sum(child.state == State.SUCCEEDED for child in made)
        parent.progress = _progress(done, len(made))
        readmit(tx, [child for child in made if child.state in UNSUCCESSFUL])
    else:
        args = rows.with_args(tx.db, [parent])[0].args or "null"
        try:
            children = Validator(tx.catalog).children(parent, args, tx.now)
        except ValueError as error:  # the catalog has changed since
            tx.end(parent, State.FAILED, Error("rejected", str(error)))
            return
        parent.progress = _progress(0, len(children))
        _accept_children(tx, parent, children)
    notes.expanded, notes.closing, notes.expires_at = True, "", None
    parent.attempts, parent.started_at = parent.attempts + 1, tx.now
    parent.timer, parent.wake_at = Timer.TIMEOUT, tx.now + _timeout(tx, parent)
    tx.touch(parent)
    gather(tx, [parent.seq])


def _progress(done: int, total: int) -> str:
    return encode({"done": min(done, total), "total": total, "message": None}).decode()


def count_ends(tx: Transaction, ends: Counter[int]) -> None:
    """Add children that have ended to their parents' progress, which is cheaper than a count."""
    for parent in tx.load(ends):
        if parent.progress and parent.state == State.WAITING:
            report = decode(parent.progress)
            parent.progress = _progress(report["done"] + ends[parent.seq], report["total"])
            tx.touch(parent)
            tx.update_reply(parent)


def _timeout(tx: Transaction, parent: Job) -> float:
    return (tx.catalog.tasks.get(parent.task) or Task()).timeout


def _accept_children(tx: Transaction, parent: Job, children: list[Job]) -> None:
    for child in children:
        child.parent = parent.seq
        child.dropped_by = parent.dropped_by
        if child.notes:
            child.notes.host_id = noted(parent).host_id
    refused = accept(tx, children)
    for index, child in enumerate(children):
        if not child.seq:  # it still has a place among the records
            cause = refused.get(index, f"the id {child.id} belongs to an earlier job")
            child.seq, child.created_at, child.notes = tx.numbers(1), tx.now, None
            child.id, child.due_at = f"{parent.id}@rejected.{index + 1}", tx.now
            tx.end(child, State.FAILED, Error("rejected", cause))


def readmit(tx: Transaction, jobs: list[Job]) -> None:
    """Give unsuccessful jobs a fresh start. Their attempts stay on record."""
    for job in jobs:
        notes = noted(job)
        notes.failures = notes.crashes = notes.losses = 0
        notes.expires_at, notes.merged_into, notes.expanded = None, None, False
        job.due_at, job.finished_at, job.error, job.result = tx.now, None, None, None
        tx.move(job, Move.RETRY)
        job.waits_for = WaitsFor.AFTER
        tx.update_reply(job)
    admit(tx, jobs, tx.by_id({id for job in jobs for id in needs_of(job)}))


def gather(tx: Transaction, parents: list[int]) -> None:
    """End each of these parents whose children have all ended."""
    unfinished = f"SELECT 1 FROM jobs AS child WHERE child.awaited_by = jobs.seq {ONE_LOOKUP}"
    for parent in tx.find(f"WHERE seq IN ? AND NOT EXISTS ({unfinished})", parents):
        if parent.state != State.WAITING or not noted(parent).expanded:
            continue
        children = rows.with_args(tx.db, rows.select(tx.db, "WHERE parent = ?", parent.seq))
        children.sort(key=_BY_SEQ)
        failed = [child for child in children if child.state != State.SUCCEEDED]
        result = encode([record_of(child) for child in children]).decode()
        parent.result = result if len(result) < _LARGEST_VALUE else None
        closing, error = noted(parent).closing, None
        if closing == "timeout":
            limit = show_duration(_timeout(tx, parent))
            error = Error("timeout", f"its children did not end within {limit}")
        elif failed and not closing:
            count = f"{len(failed)} of {len(children)} children"
            error = Error("dependency", f"{count} did not succeed; the first is {failed[0].id}")
        elif parent.result is None:
            error = Error(
                "exception", "its children's records come to over 900 MB; read them by id"
            )
        state = State.FAILED if error else State.CANCELLED if closing else State.SUCCEEDED
        tx.end(parent, state, error)
        fields = {"error": error.message} if error else {}
        tx.note(
            WARNING if error else INFO, f"job {state}", parent, children=len(children), **fields
        )
