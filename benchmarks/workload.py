"""Tasks for the benchmarks, and a timed drain of any jobs through a real daemon."""

import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from tests.rig import Site, until
from workerd.store.queries.reader import Filter, totals

TASKS = {
    "noop": {"call": "work:noop"},
    "spin": {"call": "work:spin"},
    "chatter": {"call": "work:chatter"},
    "steps": {"call": "work:steps"},
    "flow": {"call": "work:flow"},
    "again": {"call": "work:again", "retries": 1, "backoff": 0},
    "true": {"command": ["true"]},
    "once": {"call": "work:noop", "on_crash": "fail"},
    "noted": {"call": "work:noted"},
    "noted_once": {"call": "work:noted", "on_crash": "fail"},
    "noted_by_id": {"call": "work:noted_by_id"},
    "multi": {"builtin": "multi"},
}


@contextlib.contextmanager
def scratch_site(tasks=None, **settings) -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        site = Site(folder).configure({**TASKS, **(tasks or {})}, **settings)
        shutil.copy(__file__.replace("workload.py", "work.py"), folder)
        try:
            yield site
        finally:
            site.close()


@contextlib.contextmanager
def slow_syncs() -> Iterator[dict[str, str]]:
    """The environment in which each fsync takes 5 ms longer."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        library, source = f"{folder}/slow_sync.so", Path(__file__).with_name("slow_sync.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        yield {"LD_PRELOAD": library}


@contextlib.contextmanager
def busy_machine(spinners: int = 2) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(spinners)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def timed(site: Site, jobs: Iterable[dict], expected: int | None = None) -> float:
    """Seconds from dropping `jobs` as one file on a running daemon until all have succeeded."""
    lines = [json.dumps(job) + "\n" for job in jobs]
    draft = site.incoming / ".draft"
    draft.write_text("".join(lines))
    with site.reader() as reader:
        goal = totals(reader.queues())["succeeded"] + (expected or len(lines))
        began = time.time()
        draft.rename(site.incoming / "jobs.jsonl")
        until(lambda: reader.count(Filter(state="succeeded")) >= goal, 600, "the jobs")
        with reader.db.reading():  # the store has the moment exactly, where polling would not
            [(ended,)] = reader.db.rows("SELECT max(finished_at) FROM jobs")
    return ended - began


def rate(jobs: list[dict], expected: int | None = None, rounds: int = 1, **settings) -> float:
    """Jobs a second, intake included."""
    with scratch_site(**settings) as site:
        site.start()
        seconds = statistics.median(timed(site, jobs, expected) for _ in range(rounds))
    return (expected or len(jobs)) / seconds


def seconds_between(earlier: str, later: str) -> float:
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
