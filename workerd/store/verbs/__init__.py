"""Do what submitters ask for in verbs (see `core/verbs.py`), whichever route those came by.

Each verb is one function over many of its kind. It gives those that it refuses their `refusal`,
and changes nothing for them.
"""

from collections.abc import Callable
from itertools import groupby
from operator import attrgetter

from workerd.core import verbs
from workerd.core.errors import UsageError, unknown
from workerd.core.events import INFO
from workerd.core.ids import new_id
from workerd.core.job import State
from workerd.core.verbs import Verb
from workerd.store.jobs import refusals
from workerd.store.jobs.accept import drop_repeats, number
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.refusals import Refusal
from workerd.store.jobs.transaction import Transaction
from workerd.store.verbs import on_jobs, on_schedules

_WORK: dict[str, Callable[[Transaction, list[Verb]], None]] = {
    verbs.SIGNAL: on_jobs.signal,
    verbs.CANCEL: on_jobs.cancel,
    verbs.RETRY: on_jobs.retry,
    verbs.PUT_SCHEDULE: on_schedules.put,
    verbs.DELETE_SCHEDULE: on_schedules.delete,
}


def accept_verbs(tx: Transaction, sent: list[Verb]) -> dict[int, str]:
    """As `accept`. A verb that is done is stored as a job that has succeeded."""
    refused: dict[int, str] = {}
    new = {index: sent[index] for index in drop_repeats(tx, list(sent), refused)}
    _do(tx, list(new.values()))
    refused |= {index: str(verb.refusal) for index, verb in new.items() if verb.refusal}
    done = [verb for verb in new.values() if not verb.refusal]
    number(tx, done)
    for verb in done:
        verb.started_at = tx.now
        tx.end(verb, State.SUCCEEDED)
    tx.accepted += len(done)
    return refused


def do_verb(tx: Transaction, task: str, arguments: str, source: str, sender: str | None) -> None:
    """For a caller who waits for the answer, and so needs no record. Raises the refusal."""
    if task not in _WORK:
        raise UsageError(unknown("verb", task, _WORK))
    verb = Verb(new_id(), task, verbs.VERB_QUEUE, 0, source, arguments, sender=sender)
    _do(tx, [verb])
    if verb.refusal:
        refusals.record(tx, [Refusal((verb.target,), task, "refused", source, str(verb.refusal))])
        raise verb.refusal


def _do(tx: Transaction, sent: list[Verb]) -> None:
    for task, alike in groupby(sent, attrgetter("task")):
        settle(tx)
        _WORK[task](tx, list(alike))
    settle(tx)
    for verb in sent:
        if verb.refusal:
            tx.note(INFO, "verb refused", verb, reason=str(verb.refusal))
