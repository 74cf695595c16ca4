"""Celery, prefork pool, Redis broker. Acknowledges late; stores no results."""

import sys
from collections.abc import Callable

import job
from celery import Celery

app = Celery("bench", broker=job.broker_url())
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
    worker_prefetch_multiplier=job.option("prefetch"),
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)
task = app.task(name="run")(job.run)


def connect() -> Callable[[int], object]:
    producer = app.producer_pool.acquire()
    return lambda n: task.apply_async((n,), producer=producer)


def commands(workers: int, module: str = __name__) -> list[list[str]]:
    worker = [sys.executable, "-m", "celery", "-A", module, "worker", "-l", "ERROR"]
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    return [[*worker, "-P", "prefork", "-c", str(workers), *quiet]]
