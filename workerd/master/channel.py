"""What passes between the loop, which runs the pools, and the writer, which writes the store."""

import os
import threading
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from workerd.core.attempt import BackgroundReport, Outcome, ProgressReport, Ticket
from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.scheduling.demand import Demand
from workerd.store.jobs.claim import Claim
from workerd.store.jobs.steps import StepCall


class Call(Struct):
    """A request from the control socket. `answer` must be called in the loop."""

    op: str
    args: dict[str, Any]
    answer: Callable[[Any, WorkerdError | None], object]


class Changes(Struct):
    reports: list[ProgressReport] = []
    outcomes: list[Outcome] = []
    released: list[Ticket] = []
    background: list[BackgroundReport] = []
    calls: list[Call] = []

    def __bool__(self) -> bool:
        return any((self.outcomes, self.calls, self.reports, self.released, self.background))

    def extend(self, later: "Changes") -> None:
        self.reports += later.reports
        self.outcomes += later.outcomes
        self.released += later.released
        self.background += later.background
        self.calls += later.calls


class CommitResult(Struct):
    """What a commit means for the pool."""

    catalog: Catalog  # whose limits the claim keeps to
    claim: Claim | None
    clock_offset: float  # the store's time less the monotonic clock
    stored: list[ProgressReport] = []
    refused: list[ProgressReport] = []  # the job is no longer this host's
    cancelling: set[int] = set()
    recalled: set[int] = set()
    cancelling_background: set[int] = set()

    def __bool__(self) -> bool:
        requests = self.cancelling or self.recalled or self.cancelling_background
        return bool(self.claim or self.stored or self.refused or requests)


class Channel:
    def __init__(self) -> None:
        self.bell = os.eventfd(0, os.EFD_CLOEXEC)  # asks for a whole transaction
        self.step_bell = os.eventfd(0, os.EFD_CLOEXEC)
        self._lock = threading.Lock()
        self._changes = Changes()
        self._demand: tuple[int, Demand | None] = (0, None)
        self._deliveries = 0
        self._owed = False  # the writer has asked for a demand that was out of date
        self._steps: list[StepCall] = []

    def post(self, changes: Changes | None, seen: int, demand: Demand | None, ring: bool) -> None:
        """`demand` takes account of the first `seen` deliveries of tickets."""
        with self._lock:
            if changes:
                self._changes.extend(changes)
            self._demand = (seen, demand)
            if self._owed and seen == self._deliveries:
                self._owed, ring = False, True
        if ring:
            self.ring()

    def post_steps(self, calls: list[StepCall]) -> None:
        with self._lock:
            self._steps += calls
        os.eventfd_write(self.step_bell, 1)

    def take_steps(self) -> list[StepCall]:
        with self._lock:
            calls, self._steps = self._steps, []
        return calls

    def ring(self) -> None:
        os.eventfd_write(self.bell, 1)

    def take(self) -> Changes:
        with self._lock:
            changes, self._changes = self._changes, Changes()
        return changes

    def demand(self) -> Demand | None:
        """None while tickets are on their way to the loop, which then rings with a new demand."""
        with self._lock:
            seen, demand = self._demand
            self._owed = seen != self._deliveries
            if self._owed or demand is None:
                return None
            if released := self._changes.released:  # the next transaction stores them
                return replace(demand, returning=frozenset(ticket.queue for ticket in released))
            return demand

    def count_delivery(self) -> None:
        with self._lock:
            self._deliveries += 1
