"""How punctual ticks are, what idle schedules cost, and whether a month of ticks leaves a trace."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.rig import Site
from tests.store.demand import workers_for
from workerd.config.load import load_catalog
from workerd.core.attempt import Ending, Outcome
from workerd.store.db.sqlite import Sqlite
from workerd.store.jobs import outcomes, retention
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.claim import Claimer
from workerd.store.jobs.transaction import Transaction
from workerd.store.queries.reader import Filter
from workerd.store.schedules.ticking import Schedules

SECONDS = 20
HOUR, MB = 3600, 1 << 20
LATENESS = """\
import time, workerd

def lateness():
    return time.time() - workerd.current_job().due_at
"""


@contextmanager
def daemon(schedules: dict[str, dict[str, str]]) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as site:
        (site.folder / "late.py").write_text(LATENESS)
        yield site.start(
            {"lateness": {"call": "late:lateness"}},
            schedules={name: {"task": "lateness", **each} for name, each in schedules.items()},
        )


def punctuality(label: str, count: int, timing: dict[str, str]) -> dict[str, float]:
    """From each tick to the first line of its task."""
    with daemon({f"s{number}": timing for number in range(count)}) as site:
        time.sleep(SECONDS)
        site.stop()
        with site.reader() as reader:
            records, _ = reader.page(Filter(state="succeeded"), 1_000_000)
            skipped = sum(sum(each.skipped.values()) for each in reader.schedules(0))
    late = [1000 * float(bytes(record.result)) for record in records]
    return {
        f"{label}_ticks": len(late),
        f"{label}_skipped": skipped,
        f"{label}_late_p50_ms": statistics.median(late),
        f"{label}_late_p99_ms": statistics.quantiles(late, n=100)[98],
    }


def idle(label: str, count: int) -> dict[str, float]:
    hour = (time.localtime().tm_hour + 12) % 24
    daily = {f"s{n}": {"cron": f"{n % 60} {n // 60 % 60} {hour} * * *"} for n in range(count)}
    with daemon(daily) as site:
        site.run("echo")  # by now each schedule has its cursor
        time.sleep(2)
        master = psutil.Process(site.process.pid)
        before = sum(master.cpu_times()[:2])
        time.sleep(SECONDS)
        return {
            f"{label}_cpu_percent": 100 * (sum(master.cpu_times()[:2]) - before) / SECONDS,
            f"{label}_master_mb": master.memory_info().rss / MB,
        }


def month(days: int = 30) -> dict[str, float]:
    """Each second becomes a job that is claimed, ends and is pruned, an hour a transaction."""
    beat = {"task": "echo", "every": 1, "overlap": "allow", "missed": "run_all", "max_missed": HOUR}
    figures, made, claimer = {}, 0, Claimer()
    with tempfile.TemporaryDirectory() as folder:
        catalog = load_catalog(str(Site(folder).configure(schedules={"beat": beat}).catalog))
        db, schedules = Sqlite(f"{folder}/jobs.db", write=True), Schedules(catalog)
        start = int(time.time())
        for hour in range(24 * days + 1):
            with db.writing():
                tx = Transaction(db, catalog, start + hour * HOUR, "home")
                schedules.adopt(tx, None)
                schedules.tick(tx, schedules.entries(tx, ["beat"]), 0)
                tickets = claimer.claim(tx, workers_for(tx.catalog, HOUR)).tickets
                now = time.monotonic()
                ends = [Outcome(each, Ending.SUCCEEDED, now, now, 1) for each in tickets]
                outcomes.record_outcomes(tx, ends)
                settle(tx)
                retention.prune(tx, 0)
                tx.close()
            made += len(tickets)
            if hour in (24 * 3, 24 * days):  # the default retention has long filled by day 3
                figures[f"day_{hour // 24}_store_mb"] = db.size() / MB
                figures[f"day_{hour // 24}_memory_mb"] = psutil.Process().memory_info().rss / MB
        db.close()
    return figures | {"month_ticks": made}


def measure() -> dict[str, float]:
    figures = {
        **punctuality("one_schedule", 1, {"every": "50ms"}),
        **punctuality("thousand_schedules", 1000, {"cron": "* * * * * *"}),
        **idle("idle_no_schedules", 0),
        **idle("idle_10000_daily", 10_000),
        **month(),
    }
    return {name: round(value, 3) for name, value in figures.items()}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
