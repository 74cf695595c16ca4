"""The tasks of the trials. `ledger.install` copies them into a site, with `witness.py`."""

import subprocess
import time

from witness import running, work

import workerd


async def wait(name, seconds=0, lock=None, slots=0, **_for_the_audit):
    import asyncio

    with running(name, lock, slots):
        await asyncio.sleep(seconds)


def tick():
    work(workerd.current_job().id)


def child(name):
    with running(name):
        subprocess.run(["sleep", "0.02"], check=True)


def leave(name, seconds):
    """Leaves a process running."""
    with running(name):
        subprocess.run(["sh", "-c", f"sleep {seconds} >/dev/null 2>&1 &"], check=True)


def units(name, count):
    job = workerd.current_job()
    for unit in range(job.saved or 0, count):
        work(f"{name}/{unit}", 0.002)
        job.checkpoint(unit + 1)


def _part(name):
    with running(name):
        time.sleep(0.001)
        return time.monotonic()


def flow(name, signals):
    job, got = workerd.current_job(), []
    for number in range(signals):
        job.step(f"part{number}", _part, f"{name}/part{number}")
        got.append(job.wait_for("go"))
    job.sleep("nap", 0.01)
    job.gather("children", [{"task": "work", "args": {"name": f"{name}/child"}}])
    job.step("last", _part, name)
    return got


async def shared_flow(name, signals):
    import asyncio

    async def part(name):
        return await asyncio.to_thread(_part, name)

    job = workerd.current_job()
    parts = [job.astep(f"part{n}", part, f"{name}/part{n}") for n in range(3)]
    await asyncio.gather(job.asleep("nap", 0.01), *parts)
    got = [await job.await_for("go") for _ in range(signals)]
    await job.astep("last", part, name)
    return got
