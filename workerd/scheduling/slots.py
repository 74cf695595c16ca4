"""Slots: how many jobs of a queue may run at once.

A worker runs one job at a time, so many short jobs can share a slot, with no commit between them.
The store gives each host some of a queue's slots, and the host lines the queue's jobs up on no more
workers than that.
"""

import math
from collections.abc import Mapping

from workerd.scheduling.demand import ROUNDING


def slots_in_use(held: int, granted: int | None) -> int:
    """By one host, which holds so many of the queue's jobs."""
    return held if granted is None else min(held, granted)


def room_in_slots(slots: float, weights: Mapping[str, float], route: str) -> float:
    """The weight that `route` may add to a queue's `weights`, which are by route.

    Workers of different routes cannot share a slot, so the others take whole ones.
    """
    others = sum(math.ceil(weight - ROUNDING) for name, weight in weights.items() if name != route)
    return slots - others - weights.get(route, 0.0)


def slots_to_grant(free: int, held: int, workers: int, in_use: int) -> int:
    """For a host that holds so many jobs, and has so many workers for them.

    `free` is what other hosts leave. What it has `in_use` stays, unless `slots` was lowered.
    """
    return max(min(free, held, max(workers, in_use)), 0)
