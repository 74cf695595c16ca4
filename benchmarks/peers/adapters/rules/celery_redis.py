"""Celery. A task stands for a task in a queue, and has the queue's rate."""

from datetime import UTC, datetime

import plan
from adapters import celery_redis
from adapters.celery_redis import app

QUEUES, _TASKS = plan.catalog()
app.conf.worker_disable_rate_limits = False
TASKS = {
    (queue, task): app.task(
        name=f"{queue}/{task}", rate_limit=limits.get("rate"), acks_late=task != "once"
    )(plan.run)
    for queue, limits in QUEUES.items()
    for task in _TASKS
    if task != "typed"
}
if "typed" in _TASKS:
    import typed_job

    TASKS["default", "typed"] = app.task(name="typed", pydantic=True)(typed_job.run)


def connect():
    jobs, producer = plan.jobs(), app.producer_pool.acquire()

    def submit(n: int) -> None:
        queue, expires_at = jobs[n]["queue"], jobs[n].get("expires_at")
        expires = datetime.fromtimestamp(expires_at, UTC) if expires_at else None
        task = TASKS[queue, jobs[n]["task"]]
        task.apply_async(jobs[n]["args"], queue=queue, expires=expires, producer=producer)

    return submit


def commands(workers: int) -> list[list[str]]:
    [command] = celery_redis.commands(workers, __name__)
    return [[*command, "-Q", ",".join(QUEUES)]]
