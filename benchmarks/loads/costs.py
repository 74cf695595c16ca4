"""What a rule costs instant jobs: their rate with it, over that of plain jobs in the same run."""

import functools
import statistics
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.loads.daemon import daemon, job, jobs
from benchmarks.loads.figure import Figure

JOBS = 60_000


@functools.cache
def plain_rate() -> float:
    rates = []
    for _ in range(3):
        with daemon() as running:
            rates.append(running.drain_rate(jobs("", JOBS)))
    return statistics.median(rates)


def plain() -> list[Figure]:
    return [Figure("Plain jobs", plain_rate(), "/s")]


class Cost(NamedTuple):
    text: str
    must: float
    count: int
    make: Callable[[int], dict]
    settings: dict | None = None

    def __call__(self) -> list[Figure]:
        with daemon(**(self.settings or {})) as running:
            rate = running.drain_rate([self.make(n) for n in range(self.count)])
        return [Figure(f"{self.text}, over plain jobs", rate / plain_rate(), at_least=self.must)]


def _link(n: int) -> dict:
    return job(n, id=f"link{n}", after=f"link{n - 1}" if n else None)


COSTS = {
    "slots2": Cost("`slots: 2`", 0.5, JOBS, job, {"queues": {"default": {"slots": 2}}}),
    "lock": Cost("One `lock`", 0.2, JOBS // 3, lambda n: job(n, lock="one")),
    "some_crash_fail": Cost(
        "1% `on_crash: fail`",
        0.5,
        JOBS,
        lambda n: job(n, task="noted" if n % 100 else "noted_once"),
    ),
    "crash_fail": Cost("All `on_crash: fail`", 0.04, 5000, lambda n: job(n, task="noted_once")),
    "chain": Cost("A chain of `after`", 0.04, 5000, _link),
    "tasks": Cost(
        "1,000 tasks",
        0.7,
        JOBS,
        lambda n: job(n, task=f"t{n % 1000}"),
        {"tasks": {f"t{n}": {"call": "work:noted"} for n in range(1000)}},
    ),
    "queues": Cost(
        "1,000 queues",
        0.7,
        JOBS,
        lambda n: job(n, queue=f"q{n % 1000}"),
        {"queues": {f"q{n}": {} for n in range(1000)}},
    ),
    "arguments": Cost(
        "2 KB of arguments", 0.5, JOBS // 2, lambda n: job(n, args=[str(n), 0, 0, "x" * 2100])
    ),
    "printing": Cost("100 lines printed", 0.25, JOBS // 3, lambda n: job(n, args=[str(n), 0, 100])),
}
