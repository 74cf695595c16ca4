"""The time of each rated queue's next start, which all hosts share."""

from workerd.core.attempt import Ticket
from workerd.store.jobs.transaction import Transaction


def give_back_starts(tx: Transaction, tickets: list[Ticket]) -> None:
    for ticket in tickets:
        if ticket.next_start:  # its turn of the rate is free again, unless a later one was taken
            unspend = "UPDATE queues SET next_start = 0 WHERE name = ? AND next_start = ?"
            tx.db.run(unspend, ticket.queue, ticket.next_start)
