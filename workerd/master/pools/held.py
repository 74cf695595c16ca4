"""The jobs that this host has claimed and not yet reported, by route and queue."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from workerd.core.attempt import Ticket
from workerd.core.catalog import Queue
from workerd.core.pools import Runner
from workerd.master.pools.worker import Worker
from workerd.scheduling.rates import StartWindow


class QueueLimits:
    """This host's part of one queue's limits, over all pools."""

    def __init__(self, queue: str, workers: Iterable[Worker]) -> None:
        """`workers` are all that may have jobs of the queue already."""
        self._queue = queue
        self.granted = Queue()
        self.window = StartWindow()
        self.workers = set(workers)

    def free_slots(self) -> float:
        """Also drops from `workers` those that have none of the queue's jobs any more."""
        in_use = {worker: self._slots_of(worker) for worker in self.workers}
        self.workers = {worker for worker, slots in in_use.items() if slots}
        return math.inf if self.granted.slots is None else self.granted.slots - sum(in_use.values())

    def _slots_of(self, worker: Worker) -> int:
        jobs = (ticket.queue == self._queue for ticket in reversed(worker.jobs.values()))
        return sum(jobs) if worker.role.runner is Runner.ASYNC else any(jobs)


class HeldJobs:
    """Those of one queue, for one route."""

    def __init__(self, route: str, queue: str) -> None:
        self.route = route
        self.queue = queue
        self.unsent: deque[Ticket] = deque()  # most urgent first
        self.count = 0  # with those that workers have
        self.weight = 0.0
        self.fed_at = 0.0  # when a worker was last given some
        self._weight_after_claim = 0.0

    @property
    def is_half_used(self) -> bool:
        return self.weight <= self._weight_after_claim / 2

    @property
    def unsent_since(self) -> float:
        """When the first or the last of them was claimed, whichever is earlier."""
        return min(self.unsent[0].claimed_at, self.unsent[-1].claimed_at)

    def add(self, tickets: list[Ticket], now: float) -> None:
        """Newly claimed."""
        for ticket in tickets:
            ticket.claimed_at = now
            self.weight += ticket.weight
        self.count += len(tickets)
        self._weight_after_claim = self.weight
        in_order = not self.unsent or self.unsent[-1].priority >= tickets[0].priority
        self.unsent += tickets
        if tickets[0].place:
            self._sort_into_turns()
        elif not in_order:
            self._sort()

    def note_fed(self, now: float) -> None:
        self.fed_at = now

    def put_back(self, tickets: list[Ticket]) -> None:
        """Taken back from a worker."""
        self.unsent.extendleft(reversed(tickets))
        self._sort()

    def _sort(self) -> None:
        self.unsent = deque(sorted(self.unsent, key=attrgetter("priority"), reverse=True))

    def _sort_into_turns(self) -> None:
        """Each tenant's first job, then each one's second, so that a newcomer passes a flood."""
        counts: defaultdict[tuple[int, str], Iterator[int]] = defaultdict(itertools.count)

        def turn(ticket: Ticket) -> tuple[int, int]:
            return -ticket.priority, next(counts[ticket.priority, ticket.tenant])

        self.unsent = deque(sorted(self.unsent, key=turn))

    def remove_unsent(self, chosen: Callable[[Ticket], bool]) -> list[Ticket]:
        removed = list(filter(chosen, self.unsent))
        if removed:
            self.unsent = deque(itertools.filterfalse(chosen, self.unsent))
        return removed

    def remove_last(self, most_weight: float) -> list[Ticket]:
        removed = []
        while self.unsent and self.unsent[-1].weight <= most_weight:
            most_weight -= self.unsent[-1].weight
            removed.append(self.unsent.pop())
        return removed[::-1]

    def weigh_as_long(self, ticket: Ticket) -> None:
        """It has turned out to take a whole worker."""
        self.weight += 1 - ticket.weight
        ticket.weight = 1.0

    def subtract(self, count: int, weight: float) -> None:
        """They have ended, or have gone back to the store."""
        self.count -= count
        self.weight -= weight
