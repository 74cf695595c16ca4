"""Claim the short jobs that wait for a lock together with its holder, to save a commit for each.

They are lined up on the holder's worker, which starts each only if it has just seen the one before
succeed. Any that it refuses goes back to waiting.
"""

from workerd.core.attempt import Ticket
from workerd.core.job import State
from workerd.store.db import rows
from workerd.store.db.database import Row
from workerd.store.jobs.lane import TICKET_COLUMNS
from workerd.store.jobs.transaction import Transaction

_WAITERS = f"""
    SELECT waits_for = 'lock' AND task = ? AND queue = ? AND priority = ? AND attempts = 0
        AND coalesce(notes, tenant) IS NULL AND size IS NULL, {TICKET_COLUMNS}
    FROM jobs WHERE lock_key = (SELECT lock_key FROM jobs WHERE seq = ?) AND lock_turn > 0
    ORDER BY lock_turn LIMIT ?
"""


def claim_followers(tx: Transaction, wanted: list[tuple[Ticket, int]]) -> dict[int, list[Ticket]]:
    """By each holder's seq, up to so many of the next in turn: queued, but not yet held."""
    asked = [(each.task, each.queue, each.priority, each.seq, most) for each, most in wanted]
    followers = {}
    for (holder, _), waiters in zip(wanted, tx.db.rows_of_each(_WAITERS, asked), strict=True):
        followers[holder.seq] = tickets = _line_up(tx, holder, waiters)
        tx.tally[State.WAITING, holder.queue] -= len(tickets)
        tx.tally[State.QUEUED, holder.queue] += len(tickets)
    if seqs := [ticket.seq for tickets in followers.values() for ticket in tickets]:
        rows.update_queued(tx.db, seqs)
    return followers


def _line_up(tx: Transaction, holder: Ticket, waiters: list[Row]) -> list[Ticket]:
    """The first of them that are just like the holder."""
    tickets = []
    before = holder
    for is_alike, *columns in waiters:
        ticket = Ticket(*columns)
        if not is_alike or ticket.seq in tx.loaded:  # a loaded job would not see the change
            break
        ticket.follows = before.seq
        ticket.weight = holder.weight
        ticket.context = {"follows": before.seq}
        tickets.append(ticket)
        before = ticket
    return tickets
