"""The numbers behind the metrics. They live in the master, so replacing a worker resets none."""

import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from workerd.core.activity import Totals
from workerd.core.attempt import Ending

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
BUCKETS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 21600.0),
)


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS) + 1)
        self.total = 0.0

    def observe(self, values: list[float]) -> None:
        """Sorts `values`, and then costs one step for each bucket that they touch."""
        values.sort()
        start = 0
        while start < len(values):
            bucket = bisect_left(BUCKETS, values[start])
            end = bisect_right(values, BUCKETS[bucket]) if bucket < len(BUCKETS) else len(values)
            self.counts[bucket] += end - start
            start = end
        self.total += sum(values)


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
        return Totals(
            time.monotonic(), by_ending[Ending.SUCCEEDED], failed, BUCKETS, durations, waits
        )


def _merged(histograms: Mapping[str, Histogram]) -> list[int]:
    counts = [each.counts for each in (Histogram(), *histograms.values())]
    return list(map(sum, zip(*counts, strict=True)))
