"""Callbacks and `on_failure` tasks. They are jobs of their own, so neither can rerun the work."""

from msgspec.json import encode
from msgspec.structs import replace

from workerd.core.catalog import CALLBACK_QUEUE, CALLBACK_TASK, Task
from workerd.core.job import Chore, Job, State, noted
from workerd.core.parsing.values import show_size
from workerd.core.record import Record
from workerd.store.db import results
from workerd.store.jobs.accept import accept
from workerd.store.jobs.transaction import Transaction

_FAILURE = "@failure."


def owe(tx: Transaction, ended: list[Job]) -> None:
    owing = [job for job in ended if (job.notes and job.notes.callback) or _handler_of(tx, job)]
    for job in owing:
        noted(job).follow_up_owed = True
        tx.touch(job)
    tx.chores.add(Chore.FOLLOW_UP, [job.seq for job in owing])


def _handler_of(tx: Transaction, job: Job) -> str:
    if job.state is not State.FAILED or _FAILURE in job.id:
        return ""
    if job.notes and (job.notes.merged_into or job.notes.invalid):
        return ""
    task = tx.catalog.tasks.get(job.task)
    return task.on_failure if task and task.on_failure in tx.catalog.tasks else ""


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
        notes, task = noted(job), tx.catalog.tasks.get(job.task)
        notes.follow_up_owed = False
        tx.touch(job)
        if callback := notes.callback:
            grab = task is not None and task.builtin == "grab"
            args = {"url": callback.url, "format": callback.format, "record": record, "grab": grab}
            id = f"{job.id}@callback.{tx.numbers(1)}"
            followers.append(Job(id, CALLBACK_TASK, CALLBACK_QUEUE, 0, "callback", _text(args)))
            followers[-1].tenant = callback.server
            notes.deliveries = [*(notes.deliveries or ()), id]
        if handler := _handler_of(tx, job):
            target = tx.catalog.tasks[handler]
            id = f"{job.id}{_FAILURE}{tx.numbers(1)}"
            text = _text(_handed_to(target, record))
            followers.append(Job(id, handler, target.queue, target.priority, "on_failure", text))
            followers[-1].tenant = job.tenant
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
