"""The numbers behind the metrics. They live in the master, so replacing a worker resets none."""

import math
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from workerd.core.activity import BUCKETS, FINE_BUCKETS, Counts, Totals
from workerd.core.attempt import Ending
from workerd.core.status import Death

RESTART_REASONS = (
    "crash",
    "timeout",
    "cancel",
    "max_jobs",
    "max_memory",
    "memory_limit",
    "reload",
    "leftovers",
)
_MOST_DEATHS = 10
_BOUNDS = (*FINE_BUCKETS, math.inf)


class Histogram:
    def __init__(self) -> None:
        self.counts: defaultdict[int, int] = defaultdict(int)  # by the index in FINE_BUCKETS
        self.total = 0.0

    def observe(self, values: list[float]) -> None:
        """Sorts `values`, and then costs one step for each bucket that they touch."""
        values.sort()
        start = 0
        while start < len(values):
            bucket = bisect_left(_BOUNDS, values[start])
            end = bisect_right(values, _BOUNDS[bucket])
            self.counts[bucket] += end - start
            start = end
        self.total += sum(values)

    def cumulative(self) -> list[int]:
        """As Prometheus has them: up to each of BUCKETS, and then all. Any thread may ask."""
        counts = [0] * (len(BUCKETS) + 1)
        for bucket, count in self.counts.copy().items():
            counts[bisect_left(BUCKETS, _BOUNDS[bucket])] += count
        return list(accumulate(counts))


class MetricDefinition(NamedTuple):
    """One metric: its name without `workerd_` or `_total`, and its values by label values."""

    kind: Literal["gauge", "counter", "histogram"]
    name: str
    help: str
    labels: tuple[str, ...]
    values: Mapping[Any, float | Histogram]  # by a tuple of label values


class Metrics:
    def __init__(self) -> None:
        self.attempts: Counter[tuple[str, str]] = Counter()  # by task and ending
        self.exits: Counter[tuple[str, str]] = Counter()  # of workers, by pool and reason
        self.durations: defaultdict[str, Histogram] = defaultdict(Histogram)  # by task
        self.waits: defaultdict[str, Histogram] = defaultdict(Histogram)  # by queue
        self.deaths: deque[Death] = deque(maxlen=_MOST_DEATHS)  # newest first
        self.rejected = 0
        # Files that were rejected unread, with the reason, until `notify` has noted them.
        self.refusals: deque[tuple[str, str]] = deque(maxlen=1000)
        # Called off the loop, at a scrape.
        self.sources: list[Callable[[], Iterable[MetricDefinition]]] = []

    def count_exit(self, pool: str, reason: str) -> None:
        if reason in RESTART_REASONS:
            self.exits[pool, str(reason)] += 1

    def totals(self) -> Totals:
        by_ending = Counter[str]()
        for (_, ending), count in self.attempts.items():
            by_ending[ending] += count
        failed = sum(by_ending[each] for each in (Ending.FAILED, Ending.TIMEOUT, Ending.CRASH))
        durations = _merged(self.durations)
        waits = _merged(self.waits)
        return Totals(time.monotonic(), by_ending[Ending.SUCCEEDED], failed, durations, waits)


def _merged(histograms: Mapping[str, Histogram]) -> Counts:
    merged = Counter[int]()
    for each in histograms.values():
        merged.update(each.counts)
    return dict(merged)
