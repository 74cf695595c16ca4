"""Steps a second beside DBOS, and what long and sleeping workflows cost. Every step is synced.

`python -m benchmarks.workflows [SCALE]` prints the table; a scale below 1 makes the loads smaller.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import apsw
import psutil

from benchmarks.loads.figure import met
from benchmarks.peers import brokers
from benchmarks.rows import print_table
from benchmarks.workload import scratch_site, timed
from tests.rig import Site

AT_ONCE = 200
WORKERS = 16  # a plain workflow has one to itself, where DBOS gives each a thread
IDLE_SECONDS = 5
_TASKS = {"shared_flow": {"call": "work:shared_flow", "concurrency": AT_ONCE}}
_COPY_JOB = """
    WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)
    INSERT INTO jobs (seq, id, {0}) SELECT seq + n, id || n, {0} FROM jobs, copies WHERE id = 'nap'
"""


@contextmanager
def daemon(**settings) -> Iterator[Site]:
    with scratch_site(_TASKS, **settings) as site:
        yield site.start()


def our_rates(steps: int, **settings) -> dict[str, float]:
    """From the drop of the jobs to the end of the last."""
    each = max(steps // AT_ONCE, 1)
    with daemon(workers=WORKERS, **settings) as site:

        def rate(task: str, jobs: int, steps: int) -> float:
            timed(site, [{"task": task, "args": 2}] * jobs)  # for the workers' imports
            return jobs * steps / timed(site, [{"task": task, "args": steps}] * jobs)

        return {
            "one": rate("flow", 1, steps),
            "async": rate("shared_flow", AT_ONCE, each),
            "plain": rate("flow", AT_ONCE, each),
        }


def rates_of_dbos(steps: int, url: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.peers.dbos_flows", url, str(steps), str(AT_ONCE)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def speed(steps: int) -> Iterator[str]:
    with brokers.postgres() as server:
        theirs = rates_of_dbos(steps, server.url)
    with brokers.postgres() as server:
        shared = our_rates(steps, store=server.url)
    embedded = our_rates(steps)
    best_of_many = max(theirs["async"], theirs["plain"])
    for key, work, peer, goal in (
        ("one", "in one workflow", theirs["one"], 3),
        ("async", f"over {AT_ONCE} async workflows at once", best_of_many, 10),
        ("plain", f"over {AT_ONCE} plain workflows on {WORKERS} workers", best_of_many, 10),
    ):
        for store, rate in (("SQLite", embedded[key]), ("PostgreSQL", shared[key])):
            yield (
                f"Steps a second {work}, on {store} | {rate:,.0f} | {peer:,.0f} | "
                f"{rate / peer:.1f} | at least {goal} | {met(rate >= goal * peer)}"
            )


def _cpu_of_master(site: Site) -> float:
    return sum(psutil.Process(site.process.pid).cpu_times()[:2])


def long_workflows(sleeps: int) -> Iterator[str]:
    """The store's work is the master's. Were it quadratic, four times the length would cost 16."""
    seconds = []
    for count in (sleeps // 4, sleeps):
        with daemon() as site:
            before = _cpu_of_master(site)
            timed(site, [{"task": "flow", "args": {"steps": 10, "rounds": count, "sleep": 1e-3}}])
            seconds.append(_cpu_of_master(site) - before)
    growth = seconds[1] / seconds[0]
    yield (
        f"The master's CPU seconds for {10 * sleeps:,} steps and {sleeps:,} sleeps, and their "
        f"ratio to a quarter of that | {seconds[1]:.2f} | | {growth:.1f} | at most 6 | "
        f"{met(growth <= 6)}"
    )


def sleeping(count: int) -> Iterator[str]:
    """One real sleeper is copied in the store, since making them all would take minutes."""
    with daemon() as site:
        site.wait(site.submit("flow", {"steps": 1, "sleep": "30d"}, id="nap"), "waiting")
        site.stop()
        alone = psutil.Process(site.start().process.pid).memory_info().rss
        site.stop()
        with closing(apsw.Connection(f"{site.state}/jobs.db")) as db, db:
            names = [name for (name,) in db.execute("SELECT name FROM pragma_table_info('jobs')")]
            others = ", ".join(name for name in names if name not in ("seq", "id"))
            db.execute(_COPY_JOB.format(others), [count - 1])
            db.execute("UPDATE counter SET last = last + ?", [count])
            db.execute("UPDATE counts SET jobs = ? WHERE state = 'waiting'", [count])
        master = psutil.Process(site.start().process.pid)
        time.sleep(IDLE_SECONDS)  # for the first sweep of retention
        before = _cpu_of_master(site)
        time.sleep(IDLE_SECONDS)
        percent = 100 * (_cpu_of_master(site) - before) / IDLE_SECONDS
        added = (master.memory_info().rss - alone) / (1 << 20)
    what = f"{count:,} sleeping workflows"
    yield f"The master's CPU with {what}, % | {percent:.1f} | | | at most 1 | {met(percent <= 1)}"
    yield f"MiB that {what} add to it | {added:.0f} | | | at most 10 | {met(added <= 10)}"


def rows(scale: float) -> Iterator[str]:
    yield from speed(int(4000 * scale))
    yield from long_workflows(int(1000 * scale))
    yield from sleeping(int(1_000_000 * scale))


def measure(scale: float = 1) -> str:
    return print_table("Measure | workerd | DBOS | Ratio | Goal | Met", rows(scale))


if __name__ == "__main__":
    measure(*map(float, sys.argv[1:]))
