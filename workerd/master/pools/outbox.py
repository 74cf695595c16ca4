"""What the loop has for the writer, and when that is worth a commit."""

import math
import time

from workerd.core.attempt import BackgroundReport, Outcome, ProgressReport, Ticket
from workerd.master.channel import Call, Changes, Channel
from workerd.scheduling.demand import HORIZON, Demand

_LONGEST_WAIT = HORIZON / 2


class Outbox:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._changes = Changes()
        self._due = math.inf
        self._deliveries = 0

    def hurry(self) -> None:
        self._due = 0.0

    def count_delivery(self) -> None:
        self._deliveries += 1

    def add_outcomes(self, outcomes: list[Outcome]) -> None:
        self._changes.outcomes += outcomes
        if self._due and any(map(_is_awaited, outcomes)):
            self.hurry()
        self._due = min(self._due, time.monotonic() + _LONGEST_WAIT)

    def add_reports(self, reports: list[ProgressReport]) -> None:
        self._changes.reports += reports
        self.hurry()

    def add_released(self, tickets: list[Ticket]) -> None:
        self._changes.released += tickets
        self.hurry()

    def add_background(self, report: BackgroundReport) -> None:
        self._changes.background.append(report)
        self.hurry()

    def add_call(self, call: Call) -> None:
        self._changes.calls.append(call)
        self.hurry()

    def post(self, demand: Demand | None) -> float:
        """Publish the demand, and the changes if they are due. Returns when they will be."""
        if time.monotonic() < self._due:
            self._channel.post(None, self._deliveries, demand, ring=False)
        else:
            self._channel.post(self._changes, self._deliveries, demand, ring=True)
            self._changes = Changes()
            self._due = math.inf
        return self._due


def _is_awaited(outcome: Outcome) -> bool:
    """Whether a caller or another job may be waiting for it to be stored."""
    return outcome.ticket.notes is not None or outcome.ticket.lock_turn is not None
