"""One load with rules on one runner, be it workerd or a peer."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.peers.rig import Rig, Runner, rig

# `jobs` is as many instant ones as last the runner for two seconds or more.
RUNNERS = {
    "workerd": Runner("rules.workerd_spool", None, 150_000, {}),
    "PgQueuer": Runner("rules.pgqueuer_pg", "postgres", 60_000, {"prefetch": 500}),
    "Huey": Runner("rules.huey_sqlite", None, 15_000, {"poll_ms": 1}),
    "Dramatiq": Runner("rules.dramatiq_redis", "redis", 12_000, {"prefetch": 1024, "threads": 1}),
    "Taskiq": Runner("rules.taskiq_redis_stream", "redis", 12_000, {"prefetch": 100}),
    "Celery": Runner("rules.celery_redis", "redis", 3000, {"prefetch": 64}),
    "RQ": Runner("rules.rq_redis", "redis", 800, {"fork": 0}),
}
WINDOW = 2  # seconds


def job(n: int, *args, **fields) -> dict:
    """`n` is what its start is noted under. `args` go to `plan.run`."""
    return {"task": "run", "queue": "default", "args": [n, *args], **fields}


class Trial:
    def __init__(self, rig: Rig, backlog: int):
        self._rig, self._next = rig, backlog

    def launch(self) -> float:
        """Returns when the first job started."""
        self._rig.launch()
        return min(self._rig.wait_for(1).values()) / 1e9

    def send(self, count: int, gap: float = 0) -> list[float]:
        """Submit the next of the later jobs. Returns the time before each."""
        stamps = self._rig.submit(self._next, count, gap)
        self._next += count
        return [stamp / 1e9 for stamp in stamps[:-1]]

    def wait_for(self, count: int) -> None:
        self._rig.wait_for(count)

    def starts(self) -> list[tuple[int, float]]:
        return sorted(((n, at / 1e9) for n, at in self._rig.records()), key=lambda each: each[1])

    def times(self, number: int) -> list[float]:
        return [at for n, at in self.starts() if n == number]

    def run_for(self, seconds: float) -> float:
        began = self.launch()
        time.sleep(max(0, began + seconds - time.monotonic()))
        return began


@contextlib.contextmanager
def trial(
    runner: Runner, backlog: list[dict], later=(), limits: dict | None = None, workers: int = 2
) -> Iterator[Trial]:
    """The backlog is queued, and no worker runs yet. `limits` are by queue."""
    jobs = [each | {"more": n + 1 < len(backlog)} for n, each in enumerate([*backlog, *later])]
    queues = {each["queue"]: (limits or {}).get(each["queue"], {}) for each in jobs}
    tasks = sorted({each["task"] for each in jobs})
    with tempfile.TemporaryDirectory(prefix="bench-") as plan:
        Path(plan, "catalog.json").write_text(json.dumps([queues, tasks]))
        Path(plan, "jobs.json").write_text(json.dumps(jobs))
        with rig(runner._replace(options=runner.options | {"PLAN": plan}), workers) as made:
            made.submit(0, len(backlog))
            yield Trial(made, len(backlog))
