"""Each interface and feature on a quiet machine, with a slow disk, and on a busy machine.

`python -m benchmarks.conditions` prints the table. Each column is measured in a process of its own,
so that the slow disk is the caller's too.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import workerd
from benchmarks.features import plain
from benchmarks.loads.figure import number
from benchmarks.rows import print_table
from benchmarks.workload import TASKS, busy_machine, scratch_site, slow_syncs, timed
from tests.rig import Site
from tests.web.rig import TOKEN, Api

MANY = 10_000
_MEASURE = "import json, benchmarks.conditions as b; print(json.dumps(dict(b.figures())))"
Send = Callable[[list[dict]], object]  # returns when the last job has ended


# By feature: its jobs, and how many things they come to, if that is not their number.
FEATURES = {
    "Jobs with a `unique` key each": (plain(MANY, unique=str), None),
    "Jobs under 30 locks": (plain(MANY // 2, lock=lambda n: n % 30), None),
    "Jobs of 300 tenants": (plain(MANY, tenant=lambda n: f"t{n % 300}"), None),
    "Children of a multi job": ([{"task": "multi", "args": {"noop": [0] * MANY}}], MANY),
    "Commands": ([{"task": "true"}] * 500, None),
    "Jobs with `on_crash: fail`": ([{"task": "once"}] * 200, None),
    "Links of a chain": (plain(200, id=str, after=lambda n: str(n - 1) if n else None), None),
    "Steps of one workflow": ([{"task": "flow", "args": 300}], 300),
}


def _wait_for_last(site: Site, jobs: list[dict], submit: Callable[[list[dict]], object]) -> None:
    id = f"last{time.monotonic_ns()}"
    submit([*jobs[:-1], {**jobs[-1], "id": id, "reply": True}])
    while not (site.spool / "replies" / f"{id}.json").exists():
        time.sleep(0.0002)


def _interfaces(site: Site, api: Api) -> dict[str, Send]:
    def by_file(jobs: list[dict]) -> None:
        _wait_for_last(site, jobs, site.drop)

    def submit(jobs: list[dict], *flags: str) -> None:
        site.cli("submit", *flags, input="\n".join(map(json.dumps, jobs)))

    def by_command(jobs: list[dict]) -> None:
        if len(jobs) == 1:
            submit(jobs, "--wait")
        else:  # --wait would have a reply written and read for each, which no other row does
            _wait_for_last(site, jobs, submit)

    def by(client: workerd.Client) -> Send:
        return lambda jobs: client.submit_many([*jobs[:-1], jobs[-1] | {"reply": True}])[-1].wait()

    return {
        "a file": by_file,
        "`workerd submit`": by_command,
        "Python": by(workerd.Client(spool=site.spool)),
        "HTTP": by(workerd.Client(url=api.url, token=TOKEN)),
    }


def _milliseconds(send: Send, jobs: list[dict], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        send(jobs)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def figures() -> Iterator[tuple[str, str]]:
    loads = {
        "One small job": (plain(1), 9),
        "One job of 1 MB, in and out": ([{"task": "noop", "args": "é" * (1 << 19)}], 3),
        f"{MANY:,} small jobs": (plain(MANY), 3),
    }
    with scratch_site() as site:
        interfaces = _interfaces(site, Api(site).start(TASKS))
        for load, (jobs, rounds) in loads.items():
            for name, send in interfaces.items():
                yield f"{load}, by {name}", f"{number(_milliseconds(send, jobs, rounds))} ms"
        for name, (jobs, count) in FEATURES.items():
            yield name, f"{(count or len(jobs)) / _seconds(site, jobs):,.0f}/s"


def _seconds(site: Site, jobs: list[dict]) -> float:
    children = len(jobs[0]["args"]["noop"]) if jobs[0]["task"] == "multi" else 0
    return timed(site, jobs, len(jobs) + children)


def _column(env: dict[str, str]) -> dict[str, str]:
    command = [sys.executable, "-c", _MEASURE]
    return json.loads(subprocess.check_output(command, env=os.environ | env))


def measure() -> str:
    quiet = _column({})
    with slow_syncs() as env:
        slow = _column(env)
    with busy_machine():
        busy = _column({})
    lines = (f"{name} | {quiet[name]} | {slow[name]} | {busy[name]}" for name in quiet)
    return print_table(
        "Work | Quiet | Each fsync 5 ms slower | Beside two spinning processes", lines
    )


if __name__ == "__main__":
    measure()
