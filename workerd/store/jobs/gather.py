"""The last stage of a multi job: its children's records become its result, and it ends."""

from msgspec.json import Encoder

from workerd.core.events import INFO, WARNING
from workerd.core.job import ENDED, Chore, Error, Gathered, Job, State, noted
from workerd.core.parsing.values import show_duration, show_size
from workerd.core.record import Record
from workerd.store.db import results, rows
from workerd.store.jobs import children
from workerd.store.jobs.children import Batch
from workerd.store.jobs.gates import timeout_of
from workerd.store.jobs.transaction import Transaction

_ENCODER = Encoder()


def gather(tx: Transaction, seqs: list[int]) -> list[int]:
    batches, undone = children.next_batches(tx, Chore.GATHER, seqs, with_values=True)
    ended = []
    for batch in batches:
        if batch.first:
            discard(tx, batch.parent)
            noted(batch.parent).gathered = Gathered()
        if all(child.state in ENDED for child in batch.children):
            _count(tx, batch)
            ended.append(batch)
        else:  # one was retried meanwhile; its end begins this stage anew
            discard(tx, batch.parent)
            closing = noted(batch.parent).closing
            tx.begin_stage(batch.parent, Chore.CANCEL_CHILDREN if closing else None)
    wanted = [each for each in ended if not _tally_of(each.parent).too_large]
    records = _records_of(tx, [child.seq for batch in wanted for child in batch.children])
    for batch in wanted:
        _add_records(tx, batch, [records.pop(child.seq) for child in batch.children])
    for batch in ended:
        if batch.last:
            _end(tx, batch.parent)
    return undone


def discard(tx: Transaction, parent: Job) -> None:
    """Give up the part of a result that has been gathered."""
    if key := parent.result_key:
        parent.result_key = None
        tx.touch(parent)
        results.drop_unused(tx.db, [key])


def _tally_of(parent: Job) -> Gathered:
    gathered = noted(parent).gathered
    assert gathered
    return gathered


def _count(tx: Transaction, batch: Batch) -> None:
    tally = _tally_of(batch.parent)
    tally.children += len(batch.children)
    for child in batch.children:
        if child.state != State.SUCCEEDED:
            tally.unsuccessful += 1
            tally.first_unsuccessful = tally.first_unsuccessful or child.id
    tx.touch(batch.parent)
    _check_size(tx, batch.parent, sum(child.size for child in batch.children))


def _check_size(tx: Transaction, parent: Job, more: int) -> None:
    tally = _tally_of(parent)
    if tally.size + more > tx.catalog.limits.gathered:
        tally.too_large = True
        tx.touch(parent)
        discard(tx, parent)


def _records_of(tx: Transaction, seqs: list[int]) -> dict[int, Record]:
    jobs = rows.select(tx.db, "WHERE seq IN ?", seqs) if seqs else []
    return dict(zip([job.seq for job in jobs], results.records_of(tx.db, jobs), strict=True))


def _add_records(tx: Transaction, batch: Batch, records: list[Record]) -> None:
    parent = batch.parent
    tally = _tally_of(batch.parent)
    text = bytearray()
    _ENCODER.encode_into(records, text)
    if not batch.first:  # it goes on with the array, or only closes it
        text[:1] = b"," if records else b""
    if not batch.last:
        del text[-1]
    _check_size(tx, parent, len(text))
    if tally.too_large:
        return
    if batch.first and batch.last and len(text) <= results.LARGE:
        parent.result = text.decode()
        return
    parent.result_key = parent.result_key or tx.numbers(1)
    results.append(tx.db, parent.result_key, tally.size, text)
    tally.size += len(text)
    if batch.last:
        parent.result_size = tally.size
    tx.touch(parent)


def _end(tx: Transaction, parent: Job) -> None:
    notes = noted(parent)
    tally = _tally_of(parent)
    error = _error_of(tx, parent, tally)
    if error:
        state = State.FAILED
    elif notes.closing:
        state = State.CANCELLED
    else:
        state = State.SUCCEEDED
    notes.gathered = None
    tx.begin_stage(parent, None)
    tx.end(parent, state, error)
    fields = {"error": error.message} if error else {}
    tx.note(WARNING if error else INFO, f"job {state}", parent, children=tally.children, **fields)


def _error_of(tx: Transaction, parent: Job, tally: Gathered) -> Error | None:
    closing = noted(parent).closing
    if closing == "timeout":
        limit = show_duration(timeout_of(tx, parent))
        return Error("timeout", f"its children did not end within {limit}")
    if closing:
        return None
    if tally.unsuccessful:
        count = f"{tally.unsuccessful} of {tally.children} children"
        first = tally.first_unsuccessful
        return Error("dependency", f"{count} did not succeed; the first is {first}")
    if tally.too_large:
        cause = f"its children's records come to over {show_size(tx.catalog.limits.gathered)}"
        return Error("exception", f"{cause}; read them by id, or raise limits.gathered and retry")
    return None
