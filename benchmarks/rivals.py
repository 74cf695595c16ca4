"""Each rule beside the peers that have it: `python -m benchmarks.rivals [ROW ...]`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import rows
from benchmarks.loads import contests
from benchmarks.loads.contests import Pace, Result
from benchmarks.loads.trial import RUNNERS, job
from benchmarks.peers import procs
from benchmarks.peers.rig import Runner


class Row(NamedTuple):
    text: str
    contest: Callable[[Runner], Result]
    peers: str


ORDER = {
    "id": "0b5c4f0e-6f0e-4c57-9a55-3f1f7d6c2a11",
    "placed": "2031-05-06T07:08:09Z",
    "prices": ["9.90", "19.00", "0.45"],
}
ROWS = {
    "rate100": Row(
        "`rate: 100/s`, beside a flood", partial(contests.rate, 100), "Celery Huey Dramatiq"
    ),
    "rate500": Row(
        "`rate: 500/s`, beside a flood", partial(contests.rate, 500), "Celery Huey Dramatiq"
    ),
    "slots1": Row("`slots: 1`, beside a flood", contests.one_slot, "PgQueuer Dramatiq RQ"),
    "urgent": Row("An urgent job's wait, beside a flood", contests.urgent, "PgQueuer Huey"),
    "worker_time": Row(
        "Worker time for 1 ms jobs, beside 1 s jobs", contests.worker_time, "Celery Dramatiq"
    ),
    "order": Row("Order is off by, when one job in 200 takes 1 s", contests.order, "Huey"),
    "expiry": Row("Starts after `expires_at`", contests.expiry, "Celery Huey"),
    "callback": Row("A healthy callback, beside 1,000 that hang", contests.callback, "RQ"),
    "unique": Row("Needless runs of `unique` jobs", contests.unique, "PgQueuer"),
    "workers256": Row(
        "50 ms jobs on 256 workers, over the ideal", partial(contests.many_workers, 256), "Dramatiq"
    ),
    "workers500": Row(
        "50 ms jobs on 500 workers, over the ideal", partial(contests.many_workers, 500), "Dramatiq"
    ),
    "slots2": Row("`slots: 2`", Pace(job, {"slots": 2}), "PgQueuer Dramatiq RQ"),
    "lock": Row(
        "One `lock`",
        Pace(partial(job, queue="locked", lock="one"), is_ordered=True),
        "PgQueuer Huey RQ",
    ),
    "some_crash_fail": Row(
        "1% `on_crash: fail`", Pace(lambda n: job(n, task="run" if n % 100 else "once")), "Celery"
    ),
    "crash_fail": Row("All `on_crash: fail`", Pace(partial(job, task="once")), "Celery Huey"),
    "chain": Row("A chain of `after`", Pace(contests.link, most=5000, is_ordered=True), "RQ"),
    "tasks": Row("1,000 tasks", Pace(lambda n: job(n, task=f"t{n % 1000}")), "PgQueuer Huey"),
    "queues": Row("1,000 queues", Pace(lambda n: job(n, queue=f"q{n % 1000}")), "PgQueuer Celery"),
    "arguments": Row(
        "2 KB of arguments", Pace(lambda n: job(n, 0, 0, "x" * 2100), most=30_000), "PgQueuer Huey"
    ),
    "typed": Row(
        "A pydantic model as an argument",
        Pace(lambda n: job(n, ORDER, task="typed")),
        "Taskiq Celery",
    ),
    "printing": Row(
        "100 lines printed", Pace(lambda n: job(n, 0, 100), most=30_000), "PgQueuer Huey"
    ),
    "tenant_turns": Row(
        "The wait behind another tenant's jobs of 50 ms", contests.tenant_turns, "RQ"
    ),
    "tenants": Row(
        "A tenant for each job, with one slot",
        Pace(lambda n: job(n, tenant=f"t{n}"), {"per_tenant": {"slots": 1}}, 100_000),
        "RQ",
    ),
}


def _cells(row: Row) -> str:
    ours = row.contest(RUNNERS["workerd"])
    theirs = {name: row.contest(RUNNERS[name]) for name in row.peers.split()}
    ranked = sorted(theirs, key=lambda name: theirs[name].merit, reverse=True)
    best, *others = (f"{name}: {theirs[name].text}" for name in ranked)
    return f"{row.text} | {ours.text} | {best} | {'; '.join(others)}"


def measure(names: list[str] | None = None) -> str:
    procs.adopt_orphans()
    heading = "Load | workerd | The best peer | Other peers"
    return rows.print_table(heading, (_cells(ROWS[name]) for name in names or ROWS))


if __name__ == "__main__":
    measure(rows.chosen(ROWS, __doc__))
