"""Every job that this host has claimed, from the claim until it is reported or given back."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter

from workerd.core.attempt import Ticket
from workerd.master.pools.held import HeldJobs, QueueLimits
from workerd.master.pools.outbox import Outbox
from workerd.master.pools.worker import Worker
from workerd.scheduling.demand import Holding
from workerd.store.jobs.claim import Claim

_STALE_AFTER = 0.5  # a job that no worker has taken by then goes back to the store
_HELD_AS = attrgetter("route", "queue")


class Holdings:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._held: dict[tuple[str, str], HeldJobs] = {}  # by route and queue
        self.limits: dict[str, QueueLimits] = {}  # by queue
        self._large: dict[int, int] = {}  # by seq: the size of arguments that are in memory
        self._released_at: dict[str, float] = {}  # by queue: when jobs last went back to the store

    def waiting(self) -> list[HeldJobs]:
        """Those that have jobs to send."""
        return [held for held in self._held.values() if held.unsent]

    @property
    def bytes_held(self) -> int:
        return sum(self._large.values())

    def has_more_like(self, ticket: Ticket) -> bool:
        held = self._held.get(_HELD_AS(ticket))
        return bool(held and held.unsent)

    def describe(self, draining: Iterable[Ticket]) -> list[Holding]:
        """For the next claim."""
        weights: defaultdict[tuple[str, str], float] = defaultdict(float)
        for ticket in draining:
            weights[_HELD_AS(ticket)] += ticket.weight
        return [
            Holding(*key, held.weight, weights[key], len(held.unsent))
            for key, held in self._held.items()
        ]

    def add(self, claim: Claim, workers: Callable[[], list[Worker]]) -> None:
        for queue, granted in claim.limits.items():
            if queue not in self.limits:
                self.limits[queue] = QueueLimits(queue, workers())
            self.limits[queue].granted = granted
        self._large |= claim.sizes
        now = time.monotonic()
        for (route, queue), tickets in groupby(claim.tickets, _HELD_AS):
            if (route, queue) not in self._held:
                self._held[route, queue] = HeldJobs(route, queue)
            self._held[route, queue].add(list(tickets), now)
            if queue not in claim.limits:
                self.limits.pop(queue, None)
        if self._released_at and claim.tickets:
            self._release_overtakers(claim)

    def _release_overtakers(self, claim: Claim) -> None:
        """Jobs that went back while a claim was under way come before those that it brings."""
        self._released_at = {q: at for q, at in self._released_at.items() if at > claim.asked_at}
        if overtakers := {each.seq for each in claim.tickets if each.queue in self._released_at}:
            self.release(lambda ticket: ticket.seq in overtakers)

    def note_starts(self, tickets: list[Ticket]) -> None:
        now = time.monotonic()
        if self.limits:
            for ticket in tickets:
                if ticket.next_start and (limits := self.limits.get(ticket.queue)):
                    limits.window.started(ticket.seq, now)
        if self._large:
            for ticket in tickets:
                if self._large.pop(ticket.seq, None):
                    ticket.args = ticket.context = None  # its worker has them now

    def put_back(self, tickets: list[Ticket]) -> None:
        """They have come back from a worker, unstarted."""
        for key, group in groupby(sorted(tickets, key=_HELD_AS), _HELD_AS):
            self._held[key].put_back(list(group))
        self._note_no_starts(tickets)

    def release_refused(self, ticket: Ticket) -> None:
        """Its worker would not start it."""
        self._note_no_starts([ticket])
        self._release([ticket])

    def _note_no_starts(self, tickets: list[Ticket]) -> None:
        if not self.limits:
            return
        for ticket in tickets:
            if limits := self.limits.get(ticket.queue):
                limits.window.taken_back(ticket.seq)

    def weigh_as_long(self, ticket: Ticket, route_size: int) -> None:
        """It keeps a worker that others were claimed for, so those go back."""
        held = self._held[_HELD_AS(ticket)]
        held.weigh_as_long(ticket)
        weight = sum(each.weight for each in self._held.values() if each.route == held.route)
        self._release(held.remove_last(weight - route_size))

    def release(self, chosen: Callable[[Ticket], bool] = lambda _: True) -> None:
        """Give unsent jobs back to the store."""
        for held in self.waiting():
            self._release(held.remove_unsent(chosen))

    def release_stale(self) -> float:
        """Another host may have room, or the store something more urgent. Returns when again."""
        now = time.monotonic()
        again = math.inf
        for held in self.waiting():
            if now >= held.unsent_since + _STALE_AFTER:
                self._release(held.remove_unsent(lambda _: True))
            else:
                again = min(again, held.unsent_since + _STALE_AFTER)
        return again

    def _release(self, tickets: list[Ticket]) -> None:
        """All of one queue."""
        if not tickets:
            return
        if self._large:
            for ticket in tickets:
                self._large.pop(ticket.seq, None)
        self.remove(tickets)
        self._released_at[tickets[0].queue] = time.monotonic()
        self._outbox.add_released(tickets)

    def remove(self, tickets: list[Ticket]) -> float:
        """Returns their weight."""
        total = 0.0
        for key, group in groupby(tickets, _HELD_AS):
            held = self._held[key]
            weights = [ticket.weight for ticket in group]
            held.subtract(len(weights), sum(weights))
            total += sum(weights)
            if held.is_half_used:
                self._outbox.hurry()
            if not held.count:
                del self._held[key]
        return total
