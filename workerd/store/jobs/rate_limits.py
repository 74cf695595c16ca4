"""The time of each rated queue's next start, which all hosts share."""

from workerd.core.attempt import Ticket
from workerd.store.jobs.transaction import Transaction

_SET = "ON CONFLICT (name) DO UPDATE SET next_start = excluded.next_start"
_REWIND = "UPDATE queues SET next_start = ? WHERE name = ? AND next_start = ?"


def save_next_starts(tx: Transaction, next_starts: dict[str, float]) -> None:
    tx.db.insert("queues", ("name", "next_start"), list(next_starts.items()), on_conflict=_SET)


def give_back_starts(tx: Transaction, tickets: list[Ticket]) -> None:
    """The times of jobs that never started are free again, unless a later one was handed out."""
    spans: dict[str, tuple[float, float]] = {}  # by queue: the last unbroken run of times
    rated = [ticket for ticket in tickets if ticket.next_start]
    for ticket in sorted(rated, key=lambda each: each.not_before):
        start, end = spans.get(ticket.queue, (0.0, 0.0))
        start = start if end == ticket.not_before else ticket.not_before
        spans[ticket.queue] = (start, ticket.next_start)
    for queue, (start, end) in spans.items():
        tx.db.run(_REWIND, start, queue, end)
