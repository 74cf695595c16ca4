"""`python -m benchmarks.peers.dbos_flows URL STEPS AT_ONCE`: the workflows of `work.py` on DBOS.

It prints their steps a second. They start in this process, so no queue's polling is counted.
"""

import asyncio
import json
import sys
import time
from collections.abc import Callable

from dbos import DBOS


@DBOS.step()
def same(value):
    return value


@DBOS.step()
async def asame(value):
    return value


@DBOS.workflow()
def flow(steps):
    for number in range(steps):
        same(number)


@DBOS.workflow()
async def shared_flow(steps):
    for number in range(steps):
        await asame(number)


def in_threads(count: int, steps: int) -> None:
    for handle in [DBOS.start_workflow(flow, steps) for _ in range(count)]:
        handle.get_result()


def on_one_loop(count: int, steps: int) -> None:
    async def run_all() -> None:
        await asyncio.gather(*[shared_flow(steps) for _ in range(count)])

    LOOP.run_until_complete(run_all())


def rate(run: Callable[[int, int], None], count: int, steps: int) -> float:
    run(count, 2)  # its connections are open
    began = time.monotonic()
    run(count, steps)
    return count * steps / (time.monotonic() - began)


LOOP = asyncio.new_event_loop()  # DBOS lends a loop its own threads, which `asyncio.run` would end

if __name__ == "__main__":
    url, steps, at_once = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    each = max(steps // at_once, 1)
    rates = {
        "one": rate(in_threads, 1, steps),
        "plain": rate(in_threads, at_once, each),
        "async": rate(on_one_loop, at_once, each),
    }
    DBOS.destroy()
    print(json.dumps(rates))
