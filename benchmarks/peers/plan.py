"""A load with rules, written in workerd's terms, for each runner's adapter to put into its own."""

import json
import os
import time
from pathlib import Path

import job


def _read(name: str):
    return json.loads(Path(os.environ["BENCH_OPT_PLAN"], name).read_text())


def catalog() -> tuple[dict[str, dict], list[str]]:
    """The queues with their limits, and the tasks. One named "once" must not run twice."""
    return _read("catalog.json")


def jobs() -> list[dict]:
    """A job with `more` may be held back, to be sent together with the next."""
    return _read("jobs.json")


def run(n: int, seconds: float = 0, lines: int = 0, padding: str = "") -> None:
    job.run(n)
    if seconds:
        time.sleep(seconds)
    for _ in range(lines):
        print("x" * 99)
