"""Dramatiq, Redis broker, default middleware. Acknowledges late; stores no results."""

import sys
from collections.abc import Callable

import dramatiq
import job
from dramatiq.brokers.redis import RedisBroker

broker = RedisBroker(url=job.broker_url())
dramatiq.set_broker(broker)
task = dramatiq.actor(job.run)


def connect() -> Callable[[int], object]:
    return task.send


def commands(workers: int, module: str = __name__) -> list[list[str]]:
    env = ["env", f"dramatiq_queue_prefetch={job.option('prefetch')}"]
    if poll_ms := job.option("poll_ms"):
        env.append(f"dramatiq_worker_timeout={poll_ms}")
    pool = ["-p", str(workers), "-t", str(job.option("threads"))]
    return [[*env, sys.executable, "-m", "dramatiq", module, *pool, "--skip-logging"]]
