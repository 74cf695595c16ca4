"""PostgreSQL beside an old snapshot, behind a slow link, and with many hosts.

python -m benchmarks.cluster_conditions snapshot [JOBS]
python -m benchmarks.cluster_conditions latency [SHAPE ...]
python -m benchmarks.cluster_conditions peer
python -m benchmarks.cluster_conditions hosts [HOSTS]
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg

import workerd
from benchmarks import race, turns
from benchmarks.cluster import cpu_seconds
from benchmarks.peers import procs
from benchmarks.peers.brokers import ROUND_TRIP
from tests.rig import Site, until
from tests.system.postgres import PostgresServer
from tests.system.proxy import Proxy

LAP = 2000
_ENDED = (
    "SELECT coalesce(sum(jobs), 0)::bigint FROM workerd.counts "
    "WHERE state IN ('succeeded', 'failed', 'cancelled')"
)


@contextmanager
def _server() -> Iterator[tuple[ExitStack, Path, PostgresServer]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield stack, folder, stack.enter_context(closing(PostgresServer()))


def snapshot(jobs: str = "100000") -> dict[str, object]:
    """The server's CPU time for a job that comes alone, and so takes commits of its own."""
    with _server() as (stack, folder, server):
        url = server.new_database()
        site = stack.enter_context(closing(Site(folder))).start(store=url, log={"level": "error"})
        client = workerd.Client(spool=site.spool)

        def milliseconds_a_job() -> float:
            before = cpu_seconds(server.process.pid)
            for _ in range(LAP):
                client.submit("echo", [1], reply=True).result(60)
            return round((cpu_seconds(server.process.pid) - before) / LAP * 1000, 2)

        without = [milliseconds_a_job() for _ in range(3)]
        with psycopg.connect(url) as dump:
            dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            dump.execute("SELECT 1")
            laps = [milliseconds_a_job() for _ in range(int(jobs) // LAP)]
    return {"cpu_ms_without": without, f"cpu_ms_with_snapshot_by_{LAP}": laps}


def _echo(number: int, **fields: object) -> dict[str, object]:
    return {"task": "echo", "args": [number], **fields}


# By shape: its jobs, and how many end in all.
SHAPES = {
    "plain": lambda: ([_echo(n) for n in range(50_000)], 50_000),
    "one_slot": lambda: ([_echo(n, queue="single") for n in range(2000)], 2000),
    "one_lock": lambda: ([_echo(n, lock="one") for n in range(2000)], 2000),
    "many_locks": lambda: ([_echo(n, lock=f"key{n % 500}") for n in range(5000)], 5000),
    "unique": lambda: ([_echo(n, unique=f"key{n}") for n in range(5000)], 5000),
    "replies": lambda: ([_echo(n, reply=True) for n in range(2000)], 2000),
    "delayed": lambda: ([_echo(n, delay=n / 2000) for n in range(2000)], 2000),
    "many_queues": lambda: ([_echo(n, queue=f"q{n % 50}") for n in range(5000)], 5000),
    "fan_out": lambda: (
        [_echo(0, id="head"), *(_echo(n, after=["head"]) for n in range(1000))],
        1001,
    ),
    "multi": lambda: ([{"task": "multi", "args": {"echo": [[n], [n]]}} for n in range(300)], 900),
    "failing_chain": lambda: (
        [
            {"task": "evaluate", "args": ["raise workerd.Fail('no')"], "id": "c0"},
            *(_echo(n, id=f"c{n}", after=[f"c{n - 1}"]) for n in range(1, 1000)),
        ],
        1000,
    ),
}


def _summary(found: list[turns.Turn]) -> dict[str, float]:
    waits = [turn.waited * 1000 for turn in found]
    return {
        "turns": len(found),
        "round_trips_median": statistics.median(turn.round_trips for turn in found),
        "round_trips_most": max(turn.round_trips for turn in found),
        "turn_ms_median": round(statistics.median(turn.held for turn in found) * 1000, 1),
        "turn_ms_longest": round(max(turn.held for turn in found) * 1000, 1),
        "wait_ms_median": round(statistics.median(waits), 1),
        "wait_ms_p99": round(statistics.quantiles(waits, n=100, method="inclusive")[-1], 1),
        "wait_ms_longest": round(max(waits), 1),
    }


def _measured_round_trip(url: str) -> float:
    with psycopg.connect(url, autocommit=True) as connection:
        times = []
        for _ in range(200):
            began = time.monotonic()
            connection.execute("SELECT")
            times.append(time.monotonic() - began)
    return statistics.median(times)


def latency(*shapes: str) -> dict[str, object]:
    """One host with two workers, behind a proxy that delays every packet."""
    queues = {"single": {"slots": 1}} | {f"q{n}": {} for n in range(50)}
    with _server() as (stack, folder, server):
        proxy = stack.enter_context(closing(Proxy(server, ROUND_TRIP)))
        trip = _measured_round_trip(proxy.url_for(server.url("postgres")))
        figures: dict[str, object] = {"round_trip_ms": round(trip * 1000, 2)}
        for shape in shapes or SHAPES:
            url = server.new_database()
            with closing(Site(folder / shape)) as site, psycopg.connect(url, autocommit=True) as db:
                site.base = {"store": proxy.url_for(url), "queues": queues}
                site.start({"multi": {"builtin": "multi"}}, env=turns.watched(site.folder))
                jobs, total = SHAPES[shape]()
                began = time.monotonic()
                site.drop(jobs)
                until(lambda db=db, total=total: db.execute(_ENDED).fetchone()[0] >= total, 300)
                speed = {"jobs_per_second": round(total / (time.monotonic() - began))}
                figures[shape] = speed | _summary(turns.read(site.folder, began))
    return figures


def peer() -> dict[str, object]:
    """Plain jobs through the same delay, beside PgQueuer, measured as in the race."""
    procs.adopt_orphans()
    runners = {
        name: race.RUNNERS[name]._replace(broker="distant_postgres")
        for name in ("workerd, PostgreSQL", "PgQueuer")
    }
    rates: dict[str, list[float]] = {name: [] for name in runners}
    for name in [*runners] * race.ROUNDS:
        rates[name].append(race.throughput(runners[name])["jobs_per_s"])
    return {name: round(statistics.median(each)) for name, each in rates.items()}


def hosts(count: str = "16") -> dict[str, object]:
    """Hosts without a spool, each replaced once while jobs come by SQL."""
    from tests.system.rolling_trial import Trial

    with _server() as (_, folder, server):
        with closing(Trial(folder, server.new_database(), turns.watched(folder))) as trial:
            figures = trial.run(int(count))
        return figures | _summary(turns.read(folder, trial.loaded_at))


if __name__ == "__main__":
    measures = {each.__name__: each for each in (snapshot, latency, peer, hosts)}
    for name, value in measures[sys.argv[1]](*sys.argv[2:]).items():
        print(name, json.dumps(value))
