"""Add to claimed tickets what the few jobs that have more need in order to run."""

from msgspec.json import encode

from workerd.core.attempt import Ticket
from workerd.core.job import has_expired
from workerd.store.db import results, rows
from workerd.store.jobs.transaction import Transaction

_SAVED = "SELECT seq, saved FROM jobs WHERE seq IN ?"
_TIME_TO_START = 0.002  # from a worker's look at the clock to the task's first line


def complete(tx: Transaction, tickets: list[Ticket]) -> list[Ticket]:
    """Returns those that are past their expiry."""
    special = [ticket for ticket in tickets if ticket.notes or ticket.size or ticket.attempts]
    large = [ticket.seq for ticket in special if ticket.size]
    payloads = rows.payloads_of(tx.db, large) if large else {}
    resumed = [ticket.seq for ticket in special if ticket.attempts]
    saved = dict(tx.db.rows(_SAVED, resumed)) if resumed else {}
    noted = {ticket.seq: rows.decode_notes(ticket.notes) for ticket in special if ticket.notes}
    expired = []
    for ticket in special:
        ticket.args = payloads.get(ticket.seq, ticket.args)
        context: dict[str, object] = {}
        if saved.get(ticket.seq):
            context["saved"] = saved[ticket.seq]
        if notes := noted.get(ticket.seq):
            if has_expired(notes, tx.now):
                expired.append(ticket)
            if notes.expires_at:
                context["start_by"] = notes.expires_at - tx.clock_offset - _TIME_TO_START
            if notes.meta:
                context["meta"] = encode(notes.meta).decode()
            if notes.scheduled_for:
                context["due_at"] = notes.scheduled_for
            if notes.after:
                context["results"] = results.by_id(tx.db, notes.after)
        ticket.context = context or None
    return expired
