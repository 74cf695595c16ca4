"""PostgreSQL: pickup across hosts, database work for a job, and the cost of many stored rows.

    python -m benchmarks.cluster [STORED_ROWS]

The default of 10,000,000 stored rows takes minutes, and 6 GB of disk.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg

from tests.rig import Site, tree, until
from tests.system.postgres import PostgresServer, sql

JOBS = 100_000
PICKUPS = 100
STORED = 10_000_000
# A real row grows when it gets its outcome, which leaves its page about half full. Fresh pages at
# the table's own fillfactor would each have room for one more job, which no real store has.
_FILL = """
    ALTER TABLE workerd.jobs SET (fillfactor = 50);
    INSERT INTO workerd.jobs (seq, state, task, queue, id, priority, source, created_at, due_at,
        attempts, started_at, finished_at, pid, host, args, result)
    SELECT last + n, 'succeeded', 'echo', 'default', '0' || lpad(to_hex(n), 25, '0'), 0, 'old.json',
        t, t, 1, t, t, 1000, 'old', '[1]', '1'
    FROM workerd.counter, generate_series(1, {0}) AS n, date_part('epoch', now()) AS t;
    ALTER TABLE workerd.jobs SET (fillfactor = {1});
    UPDATE workerd.counter SET last = last + {0};
    INSERT INTO workerd.counts VALUES ('succeeded', 'default', {0})
    ON CONFLICT (generation, state, queue) DO UPDATE SET jobs = counts.jobs + {0}
"""
_SUCCEEDED = "SELECT coalesce(sum(jobs), 0)::bigint FROM workerd.counts WHERE state = 'succeeded'"
_USAGE = (
    "SELECT (pg_current_wal_lsn() - '0/0')::bigint, txid_snapshot_xmax(txid_current_snapshot()), "
    "pg_total_relation_size('workerd.jobs')"
)


def cpu_seconds(pid: int) -> float:
    """Of a process and all below it, those that have exited too."""
    ticks = 0
    for each in tree(pid):
        try:
            fields = Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue
        ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def flood(site: Site, server: PostgresServer) -> dict[str, float]:
    content = "".join(f'{{"task":"echo","args":[{n}]}}\n' for n in range(JOBS))
    with psycopg.connect(site.base["store"], autocommit=True) as db:

        def usage() -> list[float]:
            cpu = [cpu_seconds(server.process.pid), cpu_seconds(site.process.pid)]
            return [time.monotonic(), *cpu, *db.execute(_USAGE).fetchone()]

        goal, before = db.execute(_SUCCEEDED).fetchone()[0] + JOBS, usage()
        site.drop(content, "flood.jsonl")
        until(lambda: db.execute(_SUCCEEDED).fetchone()[0] >= goal, 300)
        seconds, database, daemon, wal, commits, size = (
            after - first for first, after in zip(before, usage(), strict=True)
        )
        newest = f"SELECT result FROM workerd.jobs ORDER BY seq DESC LIMIT {JOBS}"
        assert sorted(int(result) for (result,) in db.execute(newest)) == list(range(JOBS))
    return {
        "jobs_per_second": JOBS / seconds,
        "database_cpu_us_per_job": database / JOBS * 1e6,
        "daemon_cpu_us_per_job": daemon / JOBS * 1e6,
        "wal_bytes_per_job": wal / JOBS,
        "stored_bytes_per_job": size / JOBS,
        "jobs_per_commit": JOBS / commits,
    }


def pickups(here: Site, there: Site, server: PostgresServer) -> dict[str, float]:
    """One job at a time, from its sending on one host to its start on the other."""
    url, figures = here.base["store"], {}
    job = {"task": "evaluate", "args": ["result = time.time()"], "queue": "far"}
    with psycopg.connect(url, autocommit=True) as db:
        ways = {
            "file": here.drop,
            "sql": lambda job: db.execute("SELECT workerd.enqueue(%s)", [json.dumps(job)]),
        }
        for way, send in ways.items():
            sent, cpu = {}, cpu_seconds(server.process.pid)
            for number in range(PICKUPS):
                time.sleep(0.04)  # so that both hosts are idle again
                sent[f"{way}{number}"] = time.time()
                send({**job, "id": f"{way}{number}"})
            cpu = cpu_seconds(server.process.pid) - cpu
            records = [here.wait(id) for id in sent]
            assert {record["host"] for record in records} == {there.status()["host"]}
            waits = [(record["result"] - sent[record["id"]]) * 1000 for record in records]
            figures[f"{way}_pickup_ms_median"] = statistics.median(waits)
            figures[f"{way}_pickup_ms_p90"] = statistics.quantiles(waits, n=10)[-1]
            figures[f"{way}_lone_job_database_cpu_ms"] = cpu / PICKUPS * 1000
    return figures


def measure(stored: int = STORED) -> dict[str, float]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(closing(PostgresServer()))
        url = server.new_database()

        def start(name: str, served: str) -> Site:
            site = stack.enter_context(closing(Site(f"{folder}/{name}")))
            site.base = {"store": url, "host": name, "queues": {"far": {}}}
            return site.start(pool={"queues": [served]})

        here, there = start("here", "default"), start("there", "far")
        figures = pickups(here, there, server)
        there.stop()
        figures |= flood(here, server)
        here.stop()
        [([option],)] = sql(url, "SELECT reloptions FROM pg_class WHERE relname = 'jobs'")
        sql(url, _FILL.format(stored, option.removeprefix("fillfactor=")))
        sql(url, "VACUUM ANALYZE")  # as autovacuum would have, while they piled up
        sql(url, "CHECKPOINT")
        full = flood(start("here", "default"), server)
    figures["stored_rows"] = stored
    for name in ("jobs_per_second", "database_cpu_us_per_job"):
        figures[f"full_store_{name}"] = full[name]
    return {name: round(value, 2) for name, value in figures.items()}


if __name__ == "__main__":
    print(json.dumps(measure(*map(int, sys.argv[1:])), indent=1))
