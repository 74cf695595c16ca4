"""Huey on SQLite. It has one queue. A job that meets a lock or a rate fails, and is retried."""

import time

import plan
from adapters import huey_any
from adapters.huey_any import huey


def _task(queue: str, limits: dict, name: str):
    run = plan.run
    if rate := limits.get("rate"):
        run = huey.rate_limit(queue, int(rate.removesuffix("/s")), per=1)(run)
    if queue == "locked":
        run = huey.lock_task(queue)(run)
    priority = 1 if rate else None  # or each retry would wait behind the whole flood
    return huey.task(name=f"{queue}/{name}", retries=10**6, priority=priority)(run)


_QUEUES, _NAMES = plan.catalog()
TASKS = {(queue, name): _task(queue, _QUEUES[queue], name) for queue in _QUEUES for name in _NAMES}


def connect():
    jobs = plan.jobs()

    def submit(n: int) -> None:
        each = jobs[n]
        expires = each["expires_at"] - time.time() if "expires_at" in each else None
        task = TASKS[each["queue"], each["task"]]
        task(*each["args"], priority=each.get("priority"), expires=expires)

    return submit


def commands(workers: int) -> list[list[str]]:
    return huey_any.commands(workers, __name__)
