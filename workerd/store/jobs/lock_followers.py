"""Claim the short jobs that wait for a lock together with its holder, to save a commit for each.

They are lined up on the holder's worker, which starts each only if it has just seen the one before
succeed. Any that it refuses goes back to waiting.
"""

from workerd.core.attempt import Ticket
from workerd.core.job import State
from workerd.scheduling.demand import HORIZON, LINE, Demand
from workerd.store.db import rows
from workerd.store.db.database import Row
from workerd.store.jobs.lane import TICKET_COLUMNS
from workerd.store.jobs.open_lanes import limits_of
from workerd.store.jobs.transaction import Transaction

_FEW_LOCKS = 256
_WAITERS = f"""
    SELECT waits_for = 'lock' AND task = ? AND queue = ? AND priority = ? AND attempts = 0
        AND coalesce(notes, tenant) IS NULL AND size IS NULL, {TICKET_COLUMNS}
    FROM jobs WHERE lock_key = (SELECT lock_key FROM jobs WHERE seq = ?) AND lock_turn > 0
    ORDER BY lock_turn LIMIT ?
"""


def claim_followers(
    tx: Transaction, demand: Demand, claimed: list[Ticket], most_jobs: int
) -> dict[int, list[Ticket]]:
    """By the seq of each holder of a lock, the next in turn: queued, but not yet held."""
    holders = [ticket for ticket in claimed if ticket.lock_turn == 0]
    if len(holders) > _FEW_LOCKS:  # they already share each commit
        return {}
    wanted = [(each, _room_behind(tx, demand, each, len(holders), most_jobs)) for each in holders]
    wanted = [(holder, most) for holder, most in wanted if most > 0]
    if not wanted:
        return {}
    asked = [(each.task, each.queue, each.priority, each.seq, most) for each, most in wanted]
    followers = {}
    for (holder, _), waiters in zip(wanted, tx.db.rows_of_each(_WAITERS, asked), strict=True):
        followers[holder.seq] = tickets = _line_up(tx, holder, waiters)
        tx.tally[State.WAITING, holder.queue] -= len(tickets)
        tx.tally[State.QUEUED, holder.queue] += len(tickets)
    if seqs := [ticket.seq for tickets in followers.values() for ticket in tickets]:
        rows.update_queued(tx.db, seqs)
    return followers


def _room_behind(
    tx: Transaction, demand: Demand, holder: Ticket, holders: int, most_jobs: int
) -> int:
    """How many jobs may be lined up behind one of so many holders of locks."""
    limits = limits_of(tx, holder.queue)
    if limits.rate or limits.slots or holder.place:
        return 0
    weight = min(LINE / HORIZON, demand.routes[holder.route].size / holders)
    fitting = min(int(weight / holder.weight), most_jobs // holders)
    streak = demand.streaks.get((holder.task, holder.queue), 0)
    return min(fitting - 1, streak)  # a failure wastes the rest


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
