"""Claim the short jobs that wait for a lock together with its holder, to save a commit for each.

They are lined up on the holder's worker, which starts each only if it has just seen the one before
succeed. Any that it refuses goes back to waiting.
"""

from itertools import takewhile

from workerd.core.attempt import Ticket
from workerd.core.job import State
from workerd.store.jobs.lane import TICKET_COLUMNS
from workerd.store.jobs.transaction import Transaction

_WAITERS = f"""
    SELECT waits_for = 'lock' AND task = ? AND queue = ? AND priority = ? AND attempts = 0
        AND coalesce(notes, tenant) IS NULL AND size IS NULL, {TICKET_COLUMNS}
    FROM jobs WHERE lock_key = (SELECT lock_key FROM jobs WHERE seq = ?) AND lock_turn > 0
    ORDER BY lock_turn LIMIT ?
"""
_QUEUE = "UPDATE jobs SET state = 'queued', rare_state = NULL, waits_for = NULL WHERE seq IN ?"


def claim_followers(tx: Transaction, holder: Ticket, most: int) -> list[Ticket]:
    """Those next in turn that are just like the holder. They are queued, but not yet held."""
    like = (holder.task, holder.queue, holder.priority, holder.seq)
    alike = takewhile(lambda row: row[0], tx.db.rows(_WAITERS, *like, most))
    # A loaded job would not see the change.
    tickets = list(
        takewhile(lambda each: each.seq not in tx.loaded, (Ticket(*r[1:]) for r in alike))
    )
    if tickets:
        tx.db.run(_QUEUE, [ticket.seq for ticket in tickets])
        tx.tally[State.WAITING, holder.queue] -= len(tickets)
        tx.tally[State.QUEUED, holder.queue] += len(tickets)
    for before, ticket in zip([holder, *tickets], tickets, strict=False):
        ticket.follows = before.seq
        ticket.weight = holder.weight
        ticket.context = {"follows": before.seq}
    return tickets
