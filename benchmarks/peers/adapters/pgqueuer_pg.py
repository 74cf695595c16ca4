"""PgQueuer on asyncpg and uvloop, one unsupervised process per worker.

Acknowledges late, in batches; stores a status log but no results.
"""

import sys
from collections.abc import Callable
from datetime import timedelta

import asyncpg
import job
import uvloop
from pgqueuer import AsyncpgDriver, Job, PgQueuer, Queries


def install() -> tuple[uvloop.Loop, Queries]:
    loop = uvloop.new_event_loop()
    queries = Queries(AsyncpgDriver(loop.run_until_complete(asyncpg.connect(job.broker_url()))))
    loop.run_until_complete(queries.install())
    return loop, queries


def connect() -> Callable[[int], object]:
    loop, queries = install()
    return lambda n: loop.run_until_complete(queries.enqueue("run", b"%d" % n))


def commands(workers: int) -> list[list[str]]:
    return [[sys.executable, "-m", __name__]] * workers


async def _work() -> None:
    queuer = PgQueuer.from_asyncpg_connection(await asyncpg.connect(job.broker_url()))

    @queuer.entrypoint("run")
    async def task(queued: Job) -> None:
        job.run(int(queued.payload or b""))

    await queuer.run(
        batch_size=job.option("prefetch"),
        dequeue_timeout=timedelta(milliseconds=30_000),
    )


if __name__ == "__main__":
    uvloop.run(_work())
