"""Taskiq, Redis streams, async task on uvloop. Acknowledges late; stores no results."""

import sys
from collections.abc import Callable

import job
import uvloop
from taskiq_redis import RedisStreamBroker

broker = RedisStreamBroker(job.broker_url(), consumer_id="0", xread_count=job.option("prefetch"))


@broker.task(task_name="run")
async def task(n: int) -> None:
    job.run(n)


def connect() -> Callable[[int], object]:
    loop = uvloop.new_event_loop()
    loop.run_until_complete(broker.startup())
    return lambda n: loop.run_until_complete(task.kiq(n))


def commands(workers: int, module: str = __name__) -> list[list[str]]:
    worker = [sys.executable, "-m", "taskiq", "worker", f"{module}:broker", "-w", str(workers)]
    return [[*worker, "--ack-type", "when_executed", "--no-parse", "--log-level", "ERROR"]]
