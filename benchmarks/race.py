"""workerd and its peers, side by side: `python -m benchmarks.race [RUNNER ...]`."""

import json
import math
import statistics
import sys
import time
from collections import defaultdict

from benchmarks.peers import procs
from benchmarks.peers.rig import Rig, Runner, rig

ROUNDS = 3
# Each peer has the settings under which it drains fastest while it syncs all that it can.
RUNNERS = {
    "workerd, bulk files": Runner("workerd_spool", None, 100_000, {"bulk": 1000}),
    "workerd, one file a job": Runner("workerd_spool", None, 30_000, {"bulk": 1}),
    "workerd, one synced file a job": Runner(
        "workerd_spool", None, 10_000, {"bulk": 1, "fsync": 1}
    ),
    "workerd, PostgreSQL": Runner("workerd_spool", "postgres", 100_000, {"bulk": 1000}),
    "uWSGI spooler": Runner("uwsgi_spooler", None, 30_000, {}),
    "PgQueuer": Runner("pgqueuer_pg", "postgres", 10_000, {"prefetch": 500}),
    "Huey, SQLite": Runner("huey_any", None, 5_000, {"poll_ms": 1}),
    "Huey, Redis": Runner("huey_any", "redis", 3_000, {}),
    "Taskiq": Runner("taskiq_redis_stream", "redis", 5_000, {"prefetch": 100}),
    "Dramatiq": Runner("dramatiq_redis", "redis", 5_000, {"prefetch": 1024, "threads": 4}),
    "Celery": Runner("celery_redis", "redis", 2_000, {"prefetch": 64}),
    "RQ": Runner("rq_redis", "redis", 500, {"fork": 0}),
}


def singly(runner: Runner, **options: int) -> Runner:
    return runner._replace(options=runner.options | {"bulk": 1} | options)


def drain(runner: Runner, jobs: int) -> float:
    """Seconds from the launch until `jobs` waiting jobs have run, and their files have gone."""
    with rig(runner) as r:
        r.submit(0, jobs)
        launched = r.launch()
        last = max(r.wait_for(jobs).values())
        if jobs > 1:
            last = max(last, r.wait_for_removal())
        r.check_stored(jobs)
    return (last - launched) / 1e9


def throughput(runner: Runner) -> dict[str, float]:
    """Counted from the launch, less the time to start, so that intake is included."""
    start = statistics.median(drain(singly(runner), 1) for _ in range(ROUNDS))
    whole = drain(runner, runner.jobs)
    return {"jobs_per_s": runner.jobs / (whole - start), "first_job_ms": start * 1000}


def pickups(r: Rig, jobs: int) -> list[float]:
    """Milliseconds from the submit call to the job's start, shortest first."""
    warm = r.launch_warm()
    sent = r.submit(0, jobs, 0.02)
    started = r.wait_for(warm + jobs)
    return sorted((started[n] - sent[n]) / 1e6 for n in range(jobs))


def at_rest(runner: Runner, jobs: int = 200) -> dict[str, float]:
    """Pickup, then memory and wake-ups, the broker's included."""
    with rig(singly(runner, socket=1)) as r:
        waits = pickups(r, jobs)
        r.end_producer()
        time.sleep(1)
        memory, switches = procs.pss_mib(r.pids()), procs.context_switches(r.pids())
        time.sleep(2)
        return {
            **{f"pickup_p{p}_ms": waits[math.ceil(jobs * p / 100) - 1] for p in (50, 99)},
            "memory_mib": memory,
            "wake_ups_per_s": (procs.context_switches(r.pids()) - switches) / 2,
        }


def measure(names: list[str] | None = None) -> dict[str, dict[str, float]]:
    """Medians. The runners take turns, so that a slow minute falls on them all."""
    procs.adopt_orphans()
    chosen = [n for n in RUNNERS if not names or any(part.lower() in n.lower() for part in names)]
    found = {name: defaultdict(list) for name in chosen}
    # Floods come last: after many deletions, ext4 is slow to create a file for some seconds.
    for trial in (at_rest, throughput):
        for name in chosen * ROUNDS:
            figures = trial(RUNNERS[name])
            print(name, json.dumps(figures), file=sys.stderr, flush=True)
            for key, value in figures.items():
                found[name][key].append(value)
    return {name: {k: statistics.median(v) for k, v in found[name].items()} for name in chosen}


if __name__ == "__main__":
    measure(sys.argv[1:])
