"""100,000 schedules made at run time: what they cost while idle, and how soon 10,000 are stored."""

import json
import sys
import tempfile
import time
from contextlib import closing

import psutil

from tests.rig import Site, until
from workerd.core.verbs import PUT_SCHEDULE, VERB_QUEUE
from workerd.store.queries.reader import Filter

MB = 1 << 20


def put(site: Site, crons: list[str]) -> float:
    """The schedules s0, s1 and so on, in one file. Returns the seconds until all are stored."""
    verbs = [
        {"task": PUT_SCHEDULE, "args": {"name": f"s{n}", "task": "echo", "args": [n], "cron": cron}}
        for n, cron in enumerate(crons)
    ]
    with site.reader() as reader:
        before = reader.count(Filter(queue=VERB_QUEUE))
        site.drop(verbs)
        start = time.monotonic()
        until(lambda: reader.count(Filter(queue=VERB_QUEUE)) == before + len(verbs), 80)
    return time.monotonic() - start


def series(site: Site) -> int:
    return sum(not line.startswith("#") for line in site.get("/metrics")[1].splitlines())


def measure(count: int = 100_000, due: int = 10_000, idle_for: float = 10) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as site:
        site.start(timezone="UTC", log={"level": "warning"})
        hour = (time.gmtime().tm_hour + 12) % 24
        put(site, [f"0 {hour} * * *"])
        series_of_one = series(site)
        seconds = put(site, [f"{n % 60} {hour} * * *" for n in range(count)])
        figures = {"puts_per_s": count / seconds, "series_added": series(site) - series_of_one}

        site.stop()
        master = psutil.Process(site.start().process.pid)
        time.sleep(3)  # the first sweep of old jobs
        before = sum(master.cpu_times()[:2])
        time.sleep(idle_for)
        figures["idle_cpu_percent"] = 100 * (sum(master.cpu_times()[:2]) - before) / idle_for
        figures["idle_master_mb"] = master.memory_info().rss / MB

        tick = int(time.time() + 3 + 2 * seconds * due / count)
        put(site, [time.strftime("%S %M %H * * *", time.gmtime(tick))] * due)
        assert time.time() < tick, "the schedules were put too late"
        before = sum(master.cpu_times()[:2])
        with site.reader() as reader:
            time.sleep(tick - time.time())
            while reader.count(Filter(queue="default")) < due:
                assert time.time() < tick + 30, "the ticks were not stored"
                time.sleep(0.01)
        figures["due_at_once_stored_s"] = time.time() - tick
        figures["due_at_once_master_cpu_s"] = sum(master.cpu_times()[:2]) - before
    return {name: round(value, 3) for name, value in figures.items()}


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])), indent=2))
