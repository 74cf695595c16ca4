"""The tasks of every test daemon. They run in the site's folder, and keep their ledgers there."""

import os
import signal
import time

import workerd

__all__ = ["boom", "count_up", "crash", "echo", "evaluate", "flaky", "hold", "mark", "nap", "sleep"]


def echo(value=None):
    return value


def mark(name):
    with open("ledger", "a") as ledger:
        ledger.write(f"{name}\n")
    return name


def sleep(seconds):
    time.sleep(seconds)


async def nap(seconds=0, code=None):
    import asyncio

    print(f"nap of {workerd.current_job().id}")
    await asyncio.sleep(seconds)
    if code:
        exec(code)
    return workerd.current_job().id


def hold(name="held", gate="gate"):
    """Runs until the file `gate` exists."""
    mark(f"start {name}")
    while not os.path.exists(gate):
        time.sleep(0.005)
    mark(f"end {name}")


def boom(message="it broke"):
    raise ValueError(message)


def flaky(failures):
    if workerd.current_job().attempt <= failures:
        raise OSError("not yet")
    return "at last"


def crash(times=1000):
    if workerd.current_job().attempt <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


def evaluate(code):
    """Runs `code`, and returns what it leaves in `result`."""
    names = {"os": os, "signal": signal, "time": time, "workerd": workerd, "mark": mark}
    exec(code, names)
    return names.get("result")


def count_up(units, pause=0.0):
    job = workerd.current_job()
    for unit in range(job.saved or 0, units):
        mark(f"{job.id} {unit}")
        time.sleep(pause)
        job.progress(unit + 1, units)
        job.checkpoint(unit + 1)
    return units
