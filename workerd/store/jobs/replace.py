"""Make room for jobs with `replace`: free their ids, and cancel the jobs that they outdate.

It comes before all else that `accept` does, which then meets no clash of id or key.
"""

from collections import defaultdict

from msgspec.json import encode

from workerd.core.errors import quoted
from workerd.core.events import INFO
from workerd.core.job import ENDED, Error, Job, noted
from workerd.store.db.database import ONE_LOOKUP
from workerd.store.jobs.cancel import withdraw_jobs
from workerd.store.jobs.gates import find_needs, needs_of
from workerd.store.jobs.privacy import is_an_operators, may_change
from workerd.store.jobs.transaction import Transaction

Renamed = tuple[Job, str]  # a job, and the id that it had
_Name = str | tuple[str, str]  # an id, or a task and a `unique` key

_IS_AWAITED = f"""
    SELECT 1 FROM edges WHERE needs = ? AND EXISTS (
        SELECT 1 FROM jobs WHERE seq = edges.job AND finished_at IS NULL {ONE_LOOKUP}
    ) LIMIT 1
"""
_MOVE_SIGNALS = "UPDATE signals SET seq = ? WHERE seq = ?"
_CHILDREN = "SELECT seq, id, parent FROM jobs WHERE parent IN ?"


def replaces(job: Job) -> bool:
    return job.notes is not None and job.notes.revision is not None


def _is_repeat(first: Job, job: Job) -> bool:
    """Whether `job` is the replacement `first`, sent again."""
    return replaces(first) and replaces(job) and noted(first).revision == noted(job).revision


def make_room(tx: Transaction, jobs: list[Job], refused: dict[int, str]) -> list[Renamed]:
    """An outdated job that is itself among `jobs` is only marked, to be stored as cancelled.

    Returns the stored jobs that have given up their ids before their start, for `hand_over`.
    """
    newer = list(filter(replaces, jobs))
    if not newer:
        return []
    holders = _stored_holders(tx, newer)
    known = {job.id for job in jobs}
    known.update(find_needs(tx, (id for job in newer for id in noted(job).after or ())))
    outdated, renamed = [], []
    for index, job in enumerate(jobs):
        if replaces(job):
            if any(_is_repeat(first, job) for first in holders[job.id]):
                continue
            older = _outdated_by(tx, job, holders)
            if reason := _obstacle(tx, job, older, known):
                refused[index] = reason
                continue
            for name in _names_of(job):
                holders[name].clear()
            for old in older:
                if old.state not in ENDED and not _is_given_up(tx, old):
                    _mark_replaced(tx, old, job)
                    outdated.append(old)
                if old.id == job.id:
                    _pass_id_on(tx, old, job)
                    renamed.append((old, job.id))
        for name in _names_of(job):
            holders[name].append(job)
    renamed = [(old, id) for old, id in renamed if old.seq]
    _store_new_ids(tx, renamed)
    stored = {old.seq: old for old in outdated if old.seq}
    withdraw_jobs(tx, list(stored.values()))
    # A worker may turn out to have started one. If that has kept its id, it goes on as usual.
    for seq in stored.keys() - {old.seq for old, _ in renamed}:
        noted(stored[seq]).replaced = False
        tx.touch(stored[seq])
    return [(old, id) for old, id in renamed if old.seq in stored]


def hand_over(tx: Transaction, renamed: list[Renamed]) -> None:
    """Once the new jobs are stored, they get the signals of those that never started."""
    older = {id: old for old, id in renamed if noted(old).signals}
    for id, job in tx.by_id(older).items():
        noted(job).signals = noted(older[id]).signals
        tx.touch(job)
        tx.db.run(_MOVE_SIGNALS, job.seq, older[id].seq)


def _names_of(job: Job) -> list[_Name]:
    return [job.id, (job.task, job.unique_key)] if job.unique_key else [job.id]


def _stored_holders(tx: Transaction, jobs: list[Job]) -> defaultdict[_Name, list[Job]]:
    holders: defaultdict[_Name, list[Job]] = defaultdict(list)
    for id, job in tx.by_id(job.id for job in jobs).items():
        holders[id].append(job)
    if keys := list({job.unique_key for job in jobs if job.unique_key}):
        for job in tx.find("WHERE open_key IN ?", keys):
            holders[job.task, job.unique_key or ""].append(job)
    return holders


def _outdated_by(tx: Transaction, job: Job, holders: defaultdict[_Name, list[Job]]) -> list[Job]:
    found = {id(old): old for name in _names_of(job) for old in holders[name]}
    return [old for old in found.values() if old.id == job.id or not _is_given_up(tx, old)]


def _is_given_up(tx: Transaction, job: Job) -> bool:
    """It has been replaced or cancelled, though it may not have ended yet."""
    if job.notes and job.notes.replaced:
        return True
    host = tx.hosts.holder(job.queue, job.seq)
    return host is not None and job.seq in host.cancelling


def _obstacle(tx: Transaction, job: Job, older: list[Job], known: set[str]) -> str | None:
    """Checked first, so that no job is lost to a replacement that is then refused."""
    after = noted(job).after or []
    for id in after:
        if id == job.id:
            return "after: it would wait for ever, for itself"
        if id not in known:
            return f"after: the job {quoted(id)} is unknown; send it first"
    for old in older:
        if not may_change(job, old):
            return f"replace: job {old.id} belongs to another submitter"
        if old.id != job.id:
            continue
        if old.attempts and old.state not in ENDED and not _is_given_up(tx, old):
            return f"replace: job {old.id} has started; cancel it first, or wait for its end"
        if set(after).difference(needs_of(old)) and tx.db.rows(_IS_AWAITED, old.seq):
            return f"replace: jobs wait for {old.id}, so more in its `after` could close a cycle"
    return None


def _mark_replaced(tx: Transaction, old: Job, job: Job) -> None:
    noted(old).replaced = True
    old.error = encode(Error("replaced", f"job {job.id} has taken its place")).decode()
    if old.seq:
        tx.touch(old)


def _pass_id_on(tx: Transaction, old: Job, job: Job) -> None:
    """Whoever follows the id now follows the new job, as do the jobs that run `after` it."""
    if is_an_operators(job):  # any other has the same submitter, whose rights may have changed
        job.dropped_by = old.dropped_by
        job.sender = old.sender
    old.id = f"{old.id}@replaced.{tx.numbers(1)}"
    tx.note(INFO, "job replaced", job, former=old.id)
    if old.notes and old.notes.reply:
        notes = noted(job)
        if old.state not in ENDED and not notes.reply:
            notes.reply = True
            notes.host_id = old.notes.host_id
        old.notes.reply = False
        if old.seq:
            tx.touch(old)


def _store_new_ids(tx: Transaction, renamed: list[Renamed]) -> None:
    """Children's ids begin with their parent's, and the new job's children will need them."""
    rows = [(old.seq, old.id) for old, _ in renamed]
    parents = {old.seq: (old, former) for old, former in renamed if old.attempts}
    while parents:
        children = {}
        for seq, id, parent in tx.db.rows(_CHILDREN, list(parents)):
            old, former = children[seq] = parents[parent]
            if id.startswith(f"{former}@"):
                rows.append((seq, old.id + id.removeprefix(former)))
        parents = children
    tx.db.update("jobs", ("seq", "id"), rows)
    for seq, id in rows:
        if seq in tx.loaded:
            tx.loaded[seq].id = id
