"""How much work a pool asks for, and how a rate limit spaces starts.

A pool holds only what it can start within a short horizon. Everything else stays in the store,
where priority, fairness, pauses and other hosts can still have their say.
"""

from msgspec import Struct

HORIZON = 0.1
PACED_HORIZON = 0.015  # while a limited queue runs, whose every job waits behind the others
OVERHEAD = 10e-6  # a worker's own time for each job
SECONDS_PER_BYTE = 5e-9  # makes large arguments count, which bounds the memory they take
RATE_SLACK = 0.005  # how late a timer may fire before starts are forfeited


class Demand(Struct):
    budget: float = 0.0  # seconds of work wanted
    horizon: float = HORIZON  # the cost of a job that takes a worker for itself
    costs: dict[str, float] = {}  # by task, for those known to be shorter than that
    seats: dict[str, int] = {}  # by async task: room in workers that already run it
    floors: dict[str, int] = {}  # by queue: the lowest priority lined up and not started


def starts_allowed(next_start: float, now: float, rate: float) -> int:
    return max(0, int((now - _first_start(next_start, now, rate)) * rate + 1 + 1e-3))


def after_starts(next_start: float, now: float, rate: float, starts: int) -> float:
    """The time of the next allowed start, once `starts` more have happened."""
    return _first_start(next_start, now, rate) + starts / rate


def _first_start(next_start: float, now: float, rate: float) -> float:
    if next_start > now + 1 / rate + RATE_SLACK:  # the clock went back, or the rate was raised
        return now
    if next_start < now - RATE_SLACK - 1 / rate:  # an idle queue saves up nothing
        return now
    return max(next_start, now - RATE_SLACK)
