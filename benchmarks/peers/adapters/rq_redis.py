"""RQ worker pool: forking Worker or SimpleWorker. One retry; stores no results."""

from collections.abc import Callable

import job
from redis import Redis
from rq import Queue, Retry, SimpleWorker, Worker

# Naming the class through this module also imports the job before any fork.
WorkerClass = Worker if job.option("fork") else SimpleWorker


def connect() -> Callable[[int], object]:
    queue = Queue(connection=Redis.from_url(job.broker_url()))
    retry = Retry(max=1)
    return lambda n: queue.enqueue_call(job.run, (n,), result_ttl=0, retry=retry)


def commands(workers: int) -> list[list[str]]:
    pool = ["rq", "worker-pool", "-n", str(workers), "-u", job.broker_url(), "-l", "ERROR"]
    return [[*pool, "-w", f"{__name__}.WorkerClass"]]
