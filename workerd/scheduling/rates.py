"""Rates: how often jobs of a queue may start.

The store hands out evenly spaced times a little in advance, so that a start waits for no commit.
A job may still start late, so each host also counts the starts that really happened.
"""

import math
from collections import deque

LOOKAHEAD = 0.15  # how far ahead times are handed out
SLACK = 0.005  # how late a claim may come before times are forfeited


def first_start(next_start: float, now: float, rate: float) -> float:
    """The first time that a claim may hand out. `next_start` is what the last one left."""
    if next_start > now + LOOKAHEAD + 1 / rate + SLACK:  # the clock went back, or the rate rose
        return now
    if next_start < now - SLACK:  # an idle queue saves up nothing
        return now
    return next_start


def starts_allowed(first: float, now: float, rate: float, unsent: int) -> int:
    """How many times a claim may hand out, to a host where `unsent` jobs still wait with theirs."""
    in_time = math.floor((now + LOOKAHEAD - first) * rate) + 1
    room = math.floor(1.5 * LOOKAHEAD * rate) + 1 - unsent
    return max(min(in_time, room), 0)


def first_start_of_tenant(next_start: float, now: float, rate: float) -> float:
    """A tenant's jobs are claimed once their times have come, so a late claim may catch up."""
    is_in_step = now - LOOKAHEAD / 2 <= next_start <= now + 1 / rate + SLACK
    return next_start if is_in_step else now


def starts_due(first: float, now: float, rate: float) -> int:
    return max(math.floor((now - first) * rate) + 1, 0)


class StartWindow:
    """Keeps the real starts of any one second within the rate, rounded up."""

    def __init__(self) -> None:
        self._pending: set[int] = set()  # sent to a worker, and not known to have started
        self._started: deque[float] = deque()  # when each start became known, so never too early

    def room(self, now: float, rate: float) -> int:
        while self._started and self._started[0] <= now - 1:
            self._started.popleft()
        return math.ceil(rate) - len(self._started) - len(self._pending)

    @property
    def opens_at(self) -> float:
        """When there is more room, unless a pending job comes back sooner."""
        return self._started[0] + 1 if self._started else math.inf

    def sent(self, seq: int) -> None:
        self._pending.add(seq)

    def taken_back(self, seq: int) -> None:
        self._pending.discard(seq)

    def started(self, seq: int, now: float) -> None:
        if seq in self._pending:
            self._pending.remove(seq)
            self._started.append(now)
