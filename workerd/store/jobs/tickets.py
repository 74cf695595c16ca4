"""Add to claimed tickets what the few jobs that have more need in order to run."""

from msgspec.json import encode

from workerd.core.attempt import Ticket
from workerd.core.job import Notes, has_expired
from workerd.core.parsing.values import show_size
from workerd.store.db import results, rows
from workerd.store.jobs.privacy import may_read
from workerd.store.jobs.transaction import Transaction

_SAVED = "SELECT seq, saved, next_args FROM jobs WHERE seq IN ?"
_TOO_LARGE = "the results of `after` come to over {}; read those jobs by id, or raise limits.job"
_MISSING = "job {} of `after` succeeded, but has no result: {}"
_WITHHELD = (
    "job {} of `after` succeeded, but belongs to another submitter, so its result is withheld; "
    "send both jobs as one submitter, or set `share_replies: true`"
)
_TIME_TO_START = 0.002  # from a worker's look at the clock to the task's first line


def complete(tx: Transaction, tickets: list[Ticket]) -> list[Ticket]:
    """Returns those that are past their expiry."""
    special = [ticket for ticket in tickets if ticket.notes or ticket.size or ticket.attempts]
    large = [ticket.seq for ticket in special if ticket.size]
    payloads = rows.payloads_of(tx.db, large) if large else {}
    resumed = [ticket.seq for ticket in special if ticket.attempts]
    kept = {row[0]: row[1:] for row in tx.db.rows(_SAVED, resumed)} if resumed else {}
    noted = {ticket.seq: rows.decode_notes(ticket.notes) for ticket in special if ticket.notes}
    handed = _results_of_after(tx, special, noted) if noted else {}
    expired = []
    for ticket in special:
        saved, next_args = kept.get(ticket.seq, (None, None))
        ticket.args = next_args or payloads.get(ticket.seq, ticket.args)
        context: dict[str, object] = {}
        if saved:
            context["saved"] = saved
        if notes := noted.get(ticket.seq):
            if has_expired(notes, tx.now):
                expired.append(ticket)
            if notes.expires_at:
                context["start_by"] = notes.expires_at - tx.clock_offset - _TIME_TO_START
            if notes.meta:
                context["meta"] = encode(notes.meta).decode()
            if notes.scheduled_for:
                context["due_at"] = notes.scheduled_for
            if notes.needs_too_large:
                limit = show_size(tx.catalog.limits.handed_on)
                context["results_omitted"] = _TOO_LARGE.format(limit)
            elif notes.after:
                context |= handed[ticket.id]
        ticket.context = context or None
    return expired


def _results_of_after(
    tx: Transaction, tickets: list[Ticket], noted: dict[int, Notes]
) -> dict[str, dict[str, object]]:
    """By the id of each job with `after`, the results for its context, or why it gets none."""
    afters = {
        ticket.id: tuple(notes.after)
        for ticket in tickets
        if (notes := noted.get(ticket.seq)) and notes.after and not notes.needs_too_large
    }
    # A ticket does not say whose job it is, so the same query reads these jobs' own rows.
    stored = results.look_up(tx.db, set(afters).union(*afters.values()))
    handed: dict[str, dict[str, object]] = {}
    allowed = {}
    for id, after in afters.items():
        if closed := _first_closed(tx, stored, id, after):
            handed[id] = {"results_omitted": _WITHHELD.format(closed)}
        else:
            allowed[id] = after
    together = results.by_id(tx.db, stored, allowed.values())
    for id, after in allowed.items():
        found = together[after]
        if isinstance(found, results.Missing):
            handed[id] = {"results_omitted": _MISSING.format(found.id, found.reason)}
        else:
            handed[id] = {"results": found}
    return handed


def _first_closed(
    tx: Transaction, stored: dict[str, results.Stored], id: str, after: tuple[str, ...]
) -> str | None:
    reader = stored[id]
    for need in after:
        if need in stored and not may_read(tx.catalog, reader, stored[need]):
            return need
    return None
