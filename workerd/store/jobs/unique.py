"""Merge a job into an earlier one of its task with its `unique` key, until that one starts.

Only its host knows whether a held job has started. So a job is merged into it all the same, and
unmerged again if its start turns out to have come first.
"""

from workerd.core.errors import quoted
from workerd.core.job import Job, WaitsFor, noted
from workerd.store.jobs import same_args
from workerd.store.jobs.dependents import drop_edges
from workerd.store.jobs.gates import admit, needs_of
from workerd.store.jobs.hosts import Host
from workerd.store.jobs.transaction import Transaction

_MERGED_INTO = "WHERE seq IN (SELECT job FROM edges WHERE needs IN ? AND met = 0)"


def merge(tx: Transaction, jobs: dict[int, Job], refused: dict[int, str]) -> None:
    """Mark the new jobs that are merged, and refuse those that clash. Both are by index."""
    keyed = {index: job for index, job in jobs.items() if job.unique_key and not _is_replaced(job)}
    if not keyed:
        return
    stored = tx.find("WHERE open_key IN ?", list({job.unique_key for job in keyed.values()}))
    holders = {job.seq: tx.hosts.holder(job.queue, job.seq) for job in stored}
    stored = [job for job in stored if not _is_being_cancelled(job, holders[job.seq])]
    same_args.prepare(tx, stored)
    stored.sort(key=lambda job: (holders[job.seq] is None, job.seq))  # the surest last
    firsts = {(job.task, job.unique_key): job for job in stored}
    for index, job in keyed.items():
        first = firsts.setdefault((job.task, job.unique_key), job)
        if first is job:
            continue
        holder = holders.get(first.seq)
        alike = needs_of(first) == needs_of(job) and first.lock_key == job.lock_key
        if alike and same_args.check(tx, first, job):
            noted(job).merged_into = first.id
            job.unique_key = None
            if holder:
                holder.merged_into.add(first.seq)
        elif holder:  # it may have started, which frees the key
            firsts[job.task, job.unique_key] = job
        else:
            refused[index] = (
                f"unique: job {first.id} has the key {quoted(job.unique_key)} and has not started, "
                "but its args, after or lock differ; use another key, or set `replace`"
            )


def _is_replaced(job: Job) -> bool:
    return job.notes is not None and job.notes.replaced


def _is_being_cancelled(job: Job, holder: Host | None) -> bool:
    return holder is not None and (job.seq in holder.cancelling or job.seq in holder.withdrawing)


def unmerge_late_jobs(tx: Transaction, starts: dict[int, float]) -> None:
    """`starts` says when these jobs started. The first to come after each takes over its key."""
    firsts = {job.id: job for job in tx.load(starts)}
    successors: dict[str, Job] = {}  # by the id of the job that had started
    late = []
    for job in sorted(tx.find(_MERGED_INTO, list(starts)), key=lambda job: job.seq):
        first = firsts.get(noted(job).merged_into or "")
        if job.waits_for is not WaitsFor.MERGE or not first or job.created_at < starts[first.seq]:
            continue
        late.append(job)
        successor = successors.setdefault(first.id, job)
        noted(job).merged_into = None if successor is job else successor.id
        job.unique_key = first.unique_key if successor is job else None
    if late:
        drop_edges(tx, [job.seq for job in late])
        tx.db.update(
            "jobs", ("seq", "unique_key"), [(j.seq, j.unique_key) for j in successors.values()]
        )
        admit(tx, late)
