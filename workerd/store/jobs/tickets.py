"""Add to claimed tickets what the few jobs that have more need in order to run."""

from msgspec.json import encode

from workerd.core.attempt import Ticket
from workerd.core.job import has_expired
from workerd.core.parsing.values import show_size
from workerd.store.db import results, rows
from workerd.store.jobs.transaction import Transaction

_SAVED = "SELECT seq, saved, next_args FROM jobs WHERE seq IN ?"
_TOO_LARGE = "the results of `after` come to over {}; read those jobs by id, or raise limits.job"
_MISSING = "job {} of `after` succeeded, but has no result: {}"
_TIME_TO_START = 0.002  # from a worker's look at the clock to the task's first line


def complete(tx: Transaction, tickets: list[Ticket]) -> list[Ticket]:
    """Returns those that are past their expiry."""
    special = [ticket for ticket in tickets if ticket.notes or ticket.size or ticket.attempts]
    large = [ticket.seq for ticket in special if ticket.size]
    payloads = rows.payloads_of(tx.db, large) if large else {}
    resumed = [ticket.seq for ticket in special if ticket.attempts]
    kept = {row[0]: row[1:] for row in tx.db.rows(_SAVED, resumed)} if resumed else {}
    noted = {ticket.seq: rows.decode_notes(ticket.notes) for ticket in special if ticket.notes}
    dependents = [each for each in noted.values() if each.after and not each.needs_too_large]
    handed = results.by_id(tx.db, (tuple(each.after or ()) for each in dependents))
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
                found = handed[tuple(notes.after)]
                if isinstance(found, results.Missing):
                    context["results_omitted"] = _MISSING.format(found.id, found.reason)
                else:
                    context["results"] = found
        ticket.context = context or None
    return expired
