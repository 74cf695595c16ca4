"""PgQueuer. An entrypoint stands for a task in a queue, and has the queue's slots."""

import json
import sys

import asyncpg
import job
import plan
import uvloop
from adapters import pgqueuer_pg
from pgqueuer import Job, PgQueuer


def connect():
    loop, queries = pgqueuer_pg.install()
    jobs, held = plan.jobs(), []

    def submit(n: int) -> None:
        held.append(jobs[n])
        if not jobs[n]["more"]:
            enqueued = queries.enqueue(
                [f"{each['queue']}/{each['task']}" for each in held],
                [json.dumps(each["args"]).encode() for each in held],
                priority=[each.get("priority", 0) for each in held],
                dedupe_key=[each.get("unique") for each in held],
                on_conflict="skip",
            )
            loop.run_until_complete(enqueued)
            held.clear()

    return submit


def commands(workers: int) -> list[list[str]]:
    return [[sys.executable, "-m", __name__]] * workers


async def _run(queued: Job) -> None:
    plan.run(*json.loads(queued.payload))


async def _work() -> None:
    queuer = PgQueuer.from_asyncpg_connection(await asyncpg.connect(job.broker_url()))
    queues, tasks = plan.catalog()
    batch_size = job.option("prefetch")
    for queue, limits in queues.items():
        slots = 1 if queue == "locked" else limits.get("slots", 0)
        batch_size = slots or batch_size  # a slot is freed only once a whole batch has ended
        for task in tasks:
            queuer.entrypoint(f"{queue}/{task}", concurrency_limit=slots)(_run)
    await queuer.run(batch_size=batch_size)


if __name__ == "__main__":
    uvloop.run(_work())
