"""Taskiq, which has none of the rules, but reads arguments by their annotations."""

import plan
import typed_job
import uvloop
from adapters import taskiq_redis_stream
from adapters.taskiq_redis_stream import broker


@broker.task(task_name="typed")
async def typed(n: int, order: typed_job.Order) -> None:
    typed_job.run(n, order)


def connect():
    jobs, loop = plan.jobs(), uvloop.new_event_loop()
    loop.run_until_complete(broker.startup())
    return lambda n: loop.run_until_complete(typed.kiq(*jobs[n]["args"]))


def commands(workers: int) -> list[list[str]]:
    [command] = taskiq_redis_stream.commands(workers, __name__)
    command.remove("--no-parse")
    return [command]
