"""The tasks of the trials. `ledger.install` copies them into a site, with `witness.py`."""

import subprocess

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
