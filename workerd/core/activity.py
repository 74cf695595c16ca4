"""Rates and latencies, from two readings of the master's running totals."""

import math
from itertools import pairwise

from msgspec import Struct

# The bounds of the histograms that Prometheus gets, in seconds.
BUCKETS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 21600.0),
)
_SHORTEST, _LONGEST = 0.00001, 30 * 86400.0
_STEP = 1.1  # so that the middle of a bucket is within 5% of all that it holds


def _divided(bounds: tuple[float, ...]) -> tuple[float, ...]:
    finer = []
    for low, high in pairwise(bounds):
        steps = math.ceil(math.log(high / low, _STEP))
        finer += [low * (high / low) ** (step / steps) for step in range(steps)]
    return (*finer, bounds[-1])


# What the master counts by. Each of BUCKETS is among them, so one count serves both.
FINE_BUCKETS = _divided((_SHORTEST, *BUCKETS, _LONGEST))

Counts = dict[int, int]  # by the index of the first of FINE_BUCKETS that a value does not exceed


class Totals(Struct, gc=False):
    """All attempts since the master started."""

    at: float  # by the monotonic clock
    succeeded: int
    failed: int
    durations: Counts
    waits: Counts


class Activity(Struct):
    """Attempts a second, and the median and 99th percentile of their seconds, if any ended."""

    succeeded: float
    failed: float
    duration_p50: float | None
    duration_p99: float | None
    wait_p50: float | None
    wait_p99: float | None


def activity_between(earlier: Totals, later: Totals) -> Activity:
    seconds = later.at - earlier.at
    durations = _growth(earlier.durations, later.durations)
    waits = _growth(earlier.waits, later.waits)
    return Activity(
        succeeded=round((later.succeeded - earlier.succeeded) / seconds, 3),
        failed=round((later.failed - earlier.failed) / seconds, 3),
        duration_p50=quantile(durations, 0.5),
        duration_p99=quantile(durations, 0.99),
        wait_p50=quantile(waits, 0.5),
        wait_p99=quantile(waits, 0.99),
    )


def _growth(earlier: Counts, later: Counts) -> Counts:
    return {bucket: count - earlier.get(bucket, 0) for bucket, count in later.items()}


def quantile(counts: Counts, share: float) -> float | None:
    """The middle of the bucket that holds it."""
    rank = share * sum(counts.values())
    for bucket in sorted(counts):
        rank -= counts[bucket]
        if counts[bucket] and rank <= 0:
            edges = FINE_BUCKETS[max(bucket - 1, 0) : bucket + 1]
            return round(math.sqrt(edges[0] * edges[-1]), 8)
    return None
