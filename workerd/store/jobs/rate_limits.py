"""The time of each rated queue's next start, which all hosts share."""

import math
from collections import Counter
from functools import cached_property

from workerd.core.attempt import Ticket
from workerd.scheduling import rates
from workerd.scheduling.demand import Holding
from workerd.store.jobs.transaction import Transaction

_SET = "ON CONFLICT (name) DO UPDATE SET next_start = excluded.next_start"
_REWIND = "UPDATE queues SET next_start = ? WHERE name = ? AND next_start = ?"


class PlannedStarts:
    """The starting times that one claim hands out."""

    def __init__(self, tx: Transaction, holdings: list[Holding]) -> None:
        self._tx = tx
        self._holdings = holdings
        self.left: dict[str, int] = {}  # by rated queue
        self._next_starts: dict[str, float] = {}
        self._served: set[str] = set()

    @cached_property
    def _unsent(self) -> Counter[str]:
        unsent = Counter[str]()
        for holding in self._holdings:
            unsent[holding.queue] += holding.unsent
        return unsent

    def open(self, queue: str, next_start: float, rate: float) -> None:
        now = self._tx.now
        first = self._next_starts[queue] = rates.first_start(next_start, now, rate)
        self.left[queue] = rates.starts_allowed(first, now, rate, self._unsent[queue])

    def hand_out(self, queue: str, tickets: list[Ticket], rate: float) -> None:
        self._served.add(queue)
        self.left[queue] -= len(tickets)
        for ticket in tickets:
            ticket.not_before = self._next_starts[queue]
            ticket.next_start = self._next_starts[queue] = ticket.not_before + 1 / rate

    def close(self) -> float:
        """Returns when a queue that has run out of starts has more."""
        if self._served:
            saved = [(queue, self._next_starts[queue]) for queue in self._served]
            self._tx.db.insert("queues", ("name", "next_start"), saved, on_conflict=_SET)
        spent = [start for queue, start in self._next_starts.items() if not self.left[queue]]
        soonest = self._tx.now + rates.LOOKAHEAD / 4
        return max(min(spent, default=math.inf) - rates.LOOKAHEAD * 0.75, soonest)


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
