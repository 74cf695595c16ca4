"""The benchmarks' task code."""

import functools
import os
import time

import workerd


def noop(value=None):
    return value


def spin(rounds):
    total = 0
    for number in range(rounds):
        total += number
    return total


def chatter():
    for number in range(10):
        print("line", number)


def again():
    if workerd.current_job().attempt == 1:
        raise OSError("not yet")


def steps(count):
    job = workerd.current_job()
    for step in range(count):
        job.checkpoint(step)


async def anoop(value):
    return value


def flow(steps, rounds=1, sleep=None):
    job = workerd.current_job()
    for _ in range(rounds):
        for number in range(steps):
            job.step("noop", noop, number)
        if sleep:
            job.sleep("pause", sleep)


async def shared_flow(steps):
    job = workerd.current_job()
    for number in range(steps):
        await job.astep("noop", anoop, number)


@functools.cache
def _ledger():
    path = os.path.join(os.path.dirname(__file__), "ledger")
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def noted(name, seconds=0, lines=0, padding=None):
    """Note its own start, so that no figure about starts rests on the daemon's word."""
    os.write(_ledger(), f"{name} {time.time()}\n".encode())
    if seconds:
        time.sleep(seconds)
    for _ in range(lines):
        print("x" * 99)


def noted_by_id():
    noted(workerd.current_job().id)
