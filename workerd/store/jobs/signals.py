"""Signals: values that are sent to a job, and kept until it waits for them.

A used one keeps its row, without its value, so that its id is known for as long as its job is.
"""

import msgspec

from workerd.core.errors import JobEnded, UnknownJob, UsageError, printable, quoted
from workerd.core.events import INFO
from workerd.core.ids import check_step_name, chosen_id
from workerd.core.job import ENDED, Job, noted
from workerd.core.jsontext import check_limits
from workerd.store.jobs import waits
from workerd.store.jobs.transaction import Transaction

_COLUMNS = ("seq", "id", "turn", "name", "sent_at", "value")
_HAS_ID = "SELECT 1 FROM signals WHERE seq = ? AND id = ?"


def send(
    tx: Transaction, id: str, name: str, value: str = "null", signal_id: str | None = None
) -> bool:
    """Store a signal for the job `id`. `value` is JSON text.

    Returns False, and changes nothing, if the job has had a signal with this `signal_id`: even if
    it has ended since. Raises UnknownJob, JobEnded or UsageError before it has changed anything.
    """
    try:
        check_step_name(name)
        signal_id = None if signal_id is None else chosen_id(signal_id)
        value = _checked_value(tx, value)
    except ValueError as error:
        raise UsageError(f"the signal cannot be sent: {error}") from None
    job = receiver(tx, id)
    if signal_id and tx.db.rows(_HAS_ID, job.seq, signal_id):
        return False
    if job.state in ENDED:
        raise JobEnded(f"job {job.id} has ended as {job.state}, so it takes no signal")
    notes = noted(job)
    most = tx.catalog.limits.steps
    if notes.signals >= most:
        raise UsageError(f"job {job.id} has had {most:,} signals, which is all of limits.steps")
    notes.signals += 1
    tx.touch(job)
    turn = tx.numbers(1)
    row = (job.seq, signal_id or f"@{turn}", turn, name, tx.now, value)
    tx.db.insert("signals", _COLUMNS, [row])
    waits.wake(tx, [job])
    tx.note(INFO, "signal stored", job, name=name)
    return True


def _checked_value(tx: Transaction, value: str) -> str:
    limits = tx.catalog.limits
    try:
        data = check_limits(value, limits.result, limits.nesting)
        return msgspec.json.format(data, indent=-1).decode()
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(f"its value is not JSON: {error}") from None


def receiver(tx: Transaction, id: str) -> Job:
    """A job that was merged into another never runs itself, so that one gets its signals."""
    for job in tx.by_id([printable(id)]).values():
        if job.notes and job.notes.merged_into:
            return tx.by_id([job.notes.merged_into]).get(job.notes.merged_into, job)
        return job
    raise unknown_job(id)


def unknown_job(id: str | int) -> UnknownJob:
    return UnknownJob(f"there is no job {quoted(id, 220)}; it is not stored yet, or past retention")
