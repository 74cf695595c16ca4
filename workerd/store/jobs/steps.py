"""Answer running jobs about their steps: read those that are stored, save one, or open a wait.

A job's rows are only ever added to, in the order of their `position`, so a worker that has read
some needs only the later ones. The last row of a key counts. A wait has none until it has ended.
"""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct
from msgspec.json import encode
from msgspec.structs import replace

from workerd.core.attempt import ProgressReport, Ticket
from workerd.core.job import ENDED, UNSUCCESSFUL, Job, Notes, StepKind, Wait, noted
from workerd.core.steps import (
    DONE,
    GATHER_QUEUE,
    GATHER_TASK,
    PENDING,
    REFUSED,
    ROWS_A_READ,
    STALE,
    gather_id,
)
from workerd.core.validate import Validator
from workerd.store.db import results
from workerd.store.db.database import Row
from workerd.store.jobs import outcomes, retry, waits
from workerd.store.jobs.accept import accept
from workerd.store.jobs.gates import admit
from workerd.store.jobs.transaction import Transaction

if TYPE_CHECKING:
    from workerd.core.steps import Answer

_MOST_BYTES = 4 << 20  # that one transaction reads and writes, but for its last request
_BYTES_A_ROW = 200
_COLUMNS = ("seq", "position", "kind", "name", "count", "state", "value", "attempt", "started_at")
_UNLESS_STORED = "ON CONFLICT (seq, position) DO NOTHING"
_READ = f"""
    SELECT position, kind, name, count, state, value, finished_at FROM steps
    WHERE seq = ? AND position >= ? ORDER BY position LIMIT {ROWS_A_READ}
"""
_STORED = "SELECT state, value FROM steps WHERE seq = ? AND position = ?"
_SIGNAL = "SELECT value FROM signals WHERE seq = ? AND id = ?"
_USE_SIGNAL = "UPDATE signals SET value = NULL WHERE seq = ? AND id = ?"
_Number = Annotated[int, Meta(ge=0, lt=1 << 31)]


class StepRequest(Struct, array_like=True, gc=False):
    """As a worker sends it."""

    action: Literal["read", "wait", "succeeded", "failed", "reopened"]  # or the state to save
    attempt: int
    position: _Number  # from which to read, or at which to store
    kind: StepKind = "step"
    name: str = ""
    count: _Number = 0
    seconds: Annotated[float, Meta(ge=0)] | None = None  # that a step took, or a wait may take
    data: str = "null"  # JSON: the value to save, or the jobs to gather


class StepCall(Struct, gc=False):
    ticket: Ticket
    request: StepRequest
    report: ProgressReport | None = None  # until its attempt has stored a step
    is_repeat: bool = False  # of one whose commit failed, and may have gone through

    @property
    def changes_job(self) -> bool:
        return self.report is not None or self.request.kind != "step"


def serve(tx: Transaction, calls: list[StepCall]) -> "list[Answer]":
    """The answers to as many of the first calls as make one transaction's work."""
    holds = tx.host.holds
    if changing := [each for each in calls if each.changes_job and holds(each.ticket)]:
        outcomes.record_reports(tx, [each.report for each in changing if each.report])
        tx.load({each.ticket.seq for each in changing})
    work = _Work(tx)
    answers = []
    for call in calls:
        if work.size >= _MOST_BYTES:
            break
        answers.append(work.serve(call) if holds(call.ticket) else (STALE, None))
    if work.rows:
        tx.db.insert("steps", _COLUMNS, work.rows, {"finished_at": tx.now}, _UNLESS_STORED)
    return answers


class _Work:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.rows: list[Row] = []
        self.size = 0

    def serve(self, call: StepCall) -> "Answer":
        tx, request = self._tx, call.request
        self.size += len(request.data) + _BYTES_A_ROW
        if request.action == "read":
            found = tx.db.rows(_READ, call.ticket.seq, request.position)
            self.size += sum([len(row[5]) + _BYTES_A_ROW for row in found])
            return DONE, found
        if request.action != "wait":
            self._save(call, request.action, request.data, tx.now - (request.seconds or 0))
            return DONE, None
        if call.is_repeat and (stored := tx.db.rows(_STORED, call.ticket.seq, request.position)):
            return DONE, stored[0]
        return self._wait(call, tx.loaded[call.ticket.seq])

    def _save(self, call: StepCall, state: str, value: str, started_at: float) -> None:
        seq, request = call.ticket.seq, call.request
        if call.changes_job:
            job = self._tx.loaded[seq]
            notes = noted(job)
            notes.crashes = notes.losses = 0  # it gets somewhere between crashes
            if notes.waits and (wait := notes.waits.pop(_key_of(request), None)):
                started_at = wait.since
            self._tx.touch(job)
        key = (request.kind, request.name, request.count)
        self.rows.append((seq, request.position, *key, state, value, request.attempt, started_at))

    def _wait(self, call: StepCall, job: Job) -> "Answer":
        tx = self._tx
        request = call.request
        notes = noted(job)
        notes.waits = notes.waits or {}
        wait = notes.waits.get(_key_of(request))
        if wait is None:
            until = None if request.seconds is None else tx.now + request.seconds
            wait = Wait(request.kind, request.name, request.count, tx.now, until)
        must_open = wait.kind == "gather" and not wait.is_open
        if must_open and (refusal := _open_gather(tx, job, wait, request.data)):
            return REFUSED, refusal
        notes.waits[_key_of(request)] = wait
        wait.attempt = request.attempt
        tx.touch(job)
        ending = _ending_of(tx, job, wait)
        if ending is None:
            return PENDING, None
        self.size += len(ending[1])
        if wait.kind != "gather":  # its worker saves what it needs of all those records
            self._save(call, *ending, wait.since)
        return DONE, ending


def _key_of(request: StepRequest) -> str:
    return f"{request.kind} {request.count} {request.name}"


def _ending_of(tx: Transaction, job: Job, wait: Wait) -> tuple[str, str] | None:
    """The state and the value that a wait ends with, if it is over. That uses its signal up."""
    if wait.kind == "gather":
        gather = waits.gather_of(tx, job, wait)
        if gather is None or gather.state not in ENDED:
            return None
        [record] = results.records_of(tx.db, [replace(gather, args="null")])
        return str(record.state), encode(record).decode()
    if wait.kind == "signal" and (id := waits.signal_for(tx, job, wait)):
        [(value,)] = tx.db.rows(_SIGNAL, job.seq, id)
        tx.db.run(_USE_SIGNAL, job.seq, id)
        return "succeeded", value
    if waits.is_past(tx, wait):
        state = "succeeded" if wait.kind == "sleep" else "timed_out"
        return state, "null"
    return None


def _open_gather(tx: Transaction, job: Job, wait: Wait, children: str) -> str | None:
    """Make the multi job that stands for it, or retry that. Returns why it cannot be made."""
    if gather := waits.gather_of(tx, job, wait):
        # One that has not ended is being cancelled, and is retried after that.
        wait.is_open = gather.state in ENDED
        if gather.state in UNSUCCESSFUL:
            retry.reopen(tx, [gather])
            admit(tx, [gather])
        return None
    id = gather_id(job.id, wait.name, wait.count)
    gather = Job(id, GATHER_TASK, job.queue, job.priority, job.source, children)
    gather.notes = Notes(gathers=True, host_id=noted(job).host_id)
    gather.parent = job.seq
    gather.tenant = job.tenant
    gather.dropped_by = job.dropped_by
    gather.sender = job.sender
    try:
        Validator(tx.catalog).check_gather(gather, job)
    except ValueError as error:
        return str(error).removeprefix("args: ")
    gather.queue = GATHER_QUEUE
    accept(tx, [gather])
    wait.is_open = True
    return None
