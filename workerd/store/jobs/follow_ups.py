"""Callbacks, and `on_failure` tasks and hooks. They are jobs, so that none can rerun the work."""

from msgspec.json import encode
from msgspec.structs import replace

from workerd.core.catalog import (
    CALLBACK_QUEUE,
    CALLBACK_TASK,
    DEFAULT_POOL,
    HOOK_TASK,
    Catalog,
    Task,
)
from workerd.core.job import Chore, Job, State, noted
from workerd.core.parsing.values import show_size
from workerd.core.pools import hook_task
from workerd.core.record import Record
from workerd.store.db import results
from workerd.store.jobs.accept import accept
from workerd.store.jobs.transaction import Transaction

_FAILURE = "@failure."


def owe(tx: Transaction, ended: list[Job]) -> None:
    owing = [job for job in ended if (job.notes and job.notes.callback) or _handlers_of(tx, job)]
    for job in owing:
        noted(job).follow_up_owed = True
        tx.touch(job)
    tx.chores.add(Chore.FOLLOW_UP, [job.seq for job in owing])


def _handlers_of(tx: Transaction, job: Job) -> list[str]:
    """The tasks that get its record: its task's `on_failure`, and that of the app's hooks."""
    if job.state is not State.FAILED or job.task.startswith(HOOK_TASK):
        return []
    if job.notes and (job.notes.merged_into or job.notes.invalid):
        return []
    task = tx.catalog.tasks.get(job.task) or Task()
    own = "" if _FAILURE in job.id else task.on_failure
    return [name for name in (own, _hook_task_for(tx.catalog, task)) if name in tx.catalog.tasks]


def _hook_task_for(catalog: Catalog, task: Task) -> str:
    """That of its own pool, or else the default pool's, unless another user runs that."""
    pools = [task.pool]
    if catalog.pools.get(task.pool, catalog.pool).user in ("", catalog.pool.user):
        pools.append(DEFAULT_POOL)
    for pool in pools:
        hooks = catalog.tasks.get(hook_task(pool))
        if hooks and hooks.pool == pool:
            return hook_task(pool)
    return ""


def follow_up(tx: Transaction, seqs: list[int]) -> list[int]:
    owing, undone = [], []
    some = tx.first_that_fit(seqs)
    for job in filter(is_owed, tx.load(some)):
        if tx.chores.allowance.take(1, (job.size or 0) + (job.result_size or 0)):
            owing.append(job)
        else:
            undone.append(job.seq)
    make_jobs(tx, owing)
    return undone + seqs[len(some) :]


def is_owed(job: Job) -> bool:
    return job.notes is not None and job.notes.follow_up_owed


def make_jobs(tx: Transaction, ended: list[Job]) -> None:
    accept(tx, _followers_of(tx, ended))


def _followers_of(tx: Transaction, ended: list[Job]) -> list[Job]:
    followers = []
    records = results.records_of(tx.db, [_within_limits(tx, job) for job in ended])
    for job, record in zip(ended, records, strict=True):
        notes = noted(job)
        task = tx.catalog.tasks.get(job.task)
        notes.follow_up_owed = False
        tx.touch(job)
        if callback := notes.callback:
            grab = task is not None and task.builtin == "grab"
            args = {"url": callback.url, "format": callback.format, "record": record, "grab": grab}
            id = f"{job.id}@callback.{tx.numbers(1)}"
            followers.append(Job(id, CALLBACK_TASK, CALLBACK_QUEUE, 0, "callback", _text(args)))
            followers[-1].tenant = callback.server
            notes.deliveries = [*(notes.deliveries or ()), id]
        for handler in _handlers_of(tx, job):
            target = tx.catalog.tasks[handler]
            id = f"{job.id}{_FAILURE}{tx.numbers(1)}"
            text = _text(_handed_to(target, record))
            followers.append(Job(id, handler, target.queue, target.priority, "on_failure", text))
            followers[-1].tenant = job.tenant
            followers[-1].lock_key = target.lock or None
    return followers


def _within_limits(tx: Transaction, job: Job) -> Job:
    """Only a multi job can have a result that is too large to hand on."""
    limit = tx.catalog.limits.handed_on
    if (job.result_size or 0) <= limit:
        return job
    reason = f"it is over {show_size(limit)}; read the job by its id"
    return replace(job, result_size=None, notes=replace(noted(job), result_omitted=reason))


def _text(args: object) -> str:
    return encode(args).decode()


def _handed_to(task: Task, record: Record) -> object:
    """The arguments of an `on_failure` job."""
    if task.builtin:
        return {"args": record} if task.builtin == "script" and "args" not in task.args else None
    return [record] if task.call else record
