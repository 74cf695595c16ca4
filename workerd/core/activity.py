"""Rates and latencies, from two readings of the master's running totals."""

from msgspec import Struct


class Totals(Struct, gc=False):
    """All attempts since the master started. A histogram has one more count than bounds."""

    at: float  # by the monotonic clock
    succeeded: int
    failed: int
    bounds: tuple[float, ...]
    durations: list[int]
    waits: list[int]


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
    durations = [b - a for a, b in zip(earlier.durations, later.durations, strict=True)]
    waits = [b - a for a, b in zip(earlier.waits, later.waits, strict=True)]
    return Activity(
        round((later.succeeded - earlier.succeeded) / seconds, 3),
        round((later.failed - earlier.failed) / seconds, 3),
        *(
            quantile(later.bounds, counts, share)
            for counts in (durations, waits)
            for share in (0.5, 0.99)
        ),
    )


def quantile(bounds: tuple[float, ...], counts: list[int], share: float) -> float | None:
    """An estimate, which takes the values of a bucket to be evenly spread."""
    rank = share * sum(counts)
    if not rank:
        return None
    for low, high, count in zip((0, *bounds), bounds, counts, strict=False):
        if rank <= count:
            return round(low + (high - low) * rank / count, 6)
        rank -= count
    return bounds[-1]
