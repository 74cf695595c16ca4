"""Instant jobs in each language's warm workers, beside Laravel's `queue:work` on Redis.

Every runner has 2 workers. They take turns, and each figure is the median of its rounds.
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.loads.figure import met
from benchmarks.peers import brokers
from benchmarks.rows import print_table
from benchmarks.workload import scratch_site, timed
from tests.system import laravel
from tests.system.languages import NODE_FILE

ROUNDS = 3
WORKERS = 2
FILES = {
    "app/Instant.php": r"""<?php
        namespace App;
        class Instant implements \Illuminate\Contracts\Queue\ShouldQueue {
            public function run() {}
            public function handle() {}
        }""",
    "plain.php": "<?php require 'vendor/autoload.php'; Workerd\\Worker::serve();",
    "laravel.php": f"<?php {laravel.BOOT} Workerd\\Worker::serve(app()->make(...));",
    "worker.cjs": "require('./workerd.cjs').serve({ instant: async () => {} });",
}
PROGRAMS = {
    "php": ["php", "plain.php"],
    "laravel": ["php", "laravel.php"],
    "node": ["node", "worker.cjs"],
}
TASKS = {
    "php": {"call": "App\\Instant", "pool": "php"},
    "laravel": {"call": "Workerd\\Laravel\\RunJob", "pool": "laravel"},
    "node": {"call": "instant", "pool": "node"},
    "cold": {"command": ["php", "-r", laravel.BOOT]},
}
PYTHON, PHP, LARAVEL = "Python", "PHP", "Laravel's jobs in workerd"
SYNCING, STOCK = "`queue:work` on Redis that syncs", "`queue:work` on Redis that does not sync"
_PAYLOAD = r"""
    Illuminate\Support\Facades\Queue::connection('redis')->push(new App\Instant());
    echo app('redis')->lpop('queues:default');
"""


def queue_work(folder: Path, redis: str, payload: str, sync: str, count: int) -> float:
    """Seconds to drain a backlog, less those that it takes to boot and find none."""

    def drain() -> float:
        command = ["php", "artisan", "queue:work", "redis", "--stop-when-empty", "--sleep=0", "-q"]
        began, env = time.monotonic(), {**os.environ, "REDIS_URL": redis}
        workers = [subprocess.Popen(command, cwd=folder, env=env) for _ in range(WORKERS)]
        assert [worker.wait() for worker in workers] == [0] * WORKERS
        return time.monotonic() - began

    def in_app(code: str) -> str:
        return laravel.run(folder, f"$redis = app('redis'); {code}", REDIS_URL=redis, JOB=payload)

    booting = drain()
    in_app(f"""$redis->config('SET', 'appendfsync', '{sync}');
        $redis->rpush('queues:default', ...array_fill(0, {count}, getenv('JOB')));""")
    seconds = drain() - booting
    assert in_app("echo app('queue')->connection('redis')->size();") == "0"
    assert not (folder / "laravel.log").exists(), "a job has failed"
    return seconds


@contextlib.contextmanager
def runners() -> Iterator[dict[str, tuple[int, Callable[[int], float]]]]:
    """For each row, its number of jobs, and what times so many."""
    pools = {name: {"size": WORKERS, "worker": program} for name, program in PROGRAMS.items()}
    with scratch_site(TASKS, pools=pools) as site, brokers.redis() as redis:
        laravel.create(site.folder)
        shutil.copy(NODE_FILE, site.folder)
        (site.folder / "app").mkdir()
        for name, text in FILES.items():
            (site.folder / name).write_text(text)
        payload = laravel.run(site.folder, _PAYLOAD, REDIS_URL=redis.url)
        assert json.loads(payload)["displayName"] == "App\\Instant"
        site.start()

        def ours(task: str, args: object = None) -> Callable[[int], float]:
            return lambda count: timed(site, [{"task": task, "args": args}] * count)

        theirs = partial(queue_work, site.folder, redis.url, payload)
        yield {
            PYTHON: (100_000, ours("noop")),
            PHP: (100_000, ours("php")),
            "Node": (50_000, ours("node")),
            LARAVEL: (20_000, ours("laravel", {"payload": payload})),
            "A command that boots Laravel for each job": (20, ours("cold")),
            SYNCING: (4000, partial(theirs, "always")),
            STOCK: (8000, partial(theirs, "no")),
        }


def measure(scale: float = 1) -> str:
    with runners() as rows:
        rounds: dict[str, list[float]] = {name: [] for name in rows}
        for _ in range(ROUNDS):
            for name, (count, seconds_for) in rows.items():
                count = max(int(count * scale), 2)
                rounds[name].append(count / seconds_for(count))
    rates = {name: statistics.median(each) for name, each in rounds.items()}
    goals = [(PHP, PYTHON, 0.5), (PHP, SYNCING, 5), (PHP, STOCK, 5)]
    lines = [f"{name} | {rate:,.0f}/s | |" for name, rate in rates.items()]
    for one, other, goal in goals:
        ratio = rates[one] / rates[other]
        lines.append(f"{one}, over {other} | {ratio:.3g} | at least {goal} | {met(ratio >= goal)}")
    return print_table("Instant jobs | Result | Goal | Met", lines)


if __name__ == "__main__":
    measure(*map(float, sys.argv[1:]))
