"""Huey, process workers, on SQLite (WAL) or Redis. Stores no results.

SqliteHuey deletes a job before running it and has no late acknowledgement.
RedisHuey has one (acks=True); an expired lease goes to a dead-letter queue.
"""

from collections.abc import Callable

import job
from huey import RedisHuey, SqliteHuey

if url := job.broker_url():
    huey = RedisHuey(url=url, results=False, acks=True)
else:
    huey = SqliteHuey(filename=job.path("huey.db"), results=False, fsync=True)
task = huey.task()(job.run)


def connect() -> Callable[[int], object]:
    return lambda n: task(n)


def commands(workers: int, module: str = __name__) -> list[list[str]]:
    argv = ["huey_consumer", f"{module}.huey", "-k", "process", "-w", str(workers), "-q", "-n"]
    if poll_ms := job.option("poll_ms"):
        argv += ["-d", str(poll_ms / 1000), "-m", str(poll_ms / 1000), "-b", "1"]
    return [argv]
