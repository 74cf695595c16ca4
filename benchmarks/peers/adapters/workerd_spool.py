"""workerd with its default settings, fed through the spool. Stores every result.

bulk: jobs per file; the job count must be a multiple of it.
fsync: the producer syncs file and folder. The daemon always syncs its store.
"""

import json
import os
from collections.abc import Callable

import job

INCOMING = job.path("spool/incoming")


def connect() -> Callable[[int], object]:
    os.makedirs(INCOMING)
    directory = os.open(INCOMING, os.O_RDONLY)
    bulk, fsync = job.option("bulk"), job.option("fsync")
    lines: list[bytes] = []

    def drop(n: int) -> None:
        lines.append(b'{"task":"run","args":%d}\n' % n)
        if len(lines) < bulk:
            return
        fd = os.open(f"{INCOMING}/.new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.write(fd, b"".join(lines))
        lines.clear()
        if fsync:
            os.fsync(fd)
        os.close(fd)
        os.rename(f"{INCOMING}/.new", f"{INCOMING}/{n}.jsonl")
        if fsync:
            os.fsync(directory)

    return drop


def commands(workers: int, **settings) -> list[list[str]]:
    catalog = {
        "path": [os.path.dirname(job.__file__)],
        "pass_env": ["BENCH_DIR"],
        "store": job.broker_url() or None,
        "pool": {"size": workers},
        "metrics": {"listen": "127.0.0.1:0"},
        "tasks": {"run": {"call": "job:run"}},
        **settings,
    }
    with open(job.path("workerd.yaml"), "w") as file:
        json.dump(catalog, file)
    return [["workerd", "run", "-c", job.path("workerd.yaml")]]
