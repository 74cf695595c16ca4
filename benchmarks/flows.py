"""The task code of `workflows.py`."""

import workerd


def same(value):
    return value


async def asame(value):
    return value


def flow(steps, rounds=1, sleep=None):
    job = workerd.current_job()
    for _ in range(rounds):
        for number in range(steps):
            job.step("same", same, number)
        if sleep:
            job.sleep("pause", sleep)


async def shared_flow(steps):
    job = workerd.current_job()
    for number in range(steps):
        await job.astep("same", asame, number)
