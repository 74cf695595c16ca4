"""The tasks of the conformance suite. app.php and app.cjs have the same."""

import os
import signal
import subprocess
import sys
import time

import workerd

RELEASE = "first"
kept = []


def note(file, text):
    with open(file, "a") as lines:
        lines.write(f"{text}\n")


workerd.on_worker_start(lambda: note("hooks", f"start {os.getpid()}"))
workerd.on_worker_exit(lambda: note("hooks", f"exit {os.getpid()}"))


@workerd.around_job
def swallow(job):
    try:
        yield
    except Exception:
        note("hooks", f"error {job.id}")


class Broke(Exception):
    pass


def echo(value, fixed=None):
    return value if fixed is None else [value, fixed]


def about():
    job = workerd.current_job()
    known = {"id": job.id, "task": job.task, "attempt": job.attempt, "due_at": job.due_at}
    return {**known, "meta": job.meta, "results": job.results}


def process():
    return {"pid": os.getpid(), "release": RELEASE}


def say(text):
    print(f"out {text}")
    print(f"err {text}", file=sys.stderr)


def boom(message):
    raise Broke(message)


def again(delay, left):
    if left:
        raise workerd.Retry("not yet", delay=delay, args={"delay": delay, "left": left - 1})


def snooze(delay, left):
    if left:
        raise workerd.Snooze(delay, args={"delay": delay, "left": left - 1})


def refuse():
    raise workerd.Fail("no use")


def infinite():
    return [float("inf")]


def hold(gate):
    print("holding")
    note(f"{gate}.pids", os.getpid())
    while not os.path.exists(gate):
        time.sleep(0.005)


def crash(times):
    if workerd.current_job().attempt <= times:
        os.kill(os.getpid(), signal.SIGKILL)


def units(count):
    job = workerd.current_job()
    for unit in range(job.saved or 0, count):
        note(job.id, unit)
        job.progress(unit + 1, count, "à la\nsuite")
        job.checkpoint(unit + 1)
    return count


def grow():
    kept.append(b"x" * 200_000_000)


def leave():
    subprocess.run(["sh", "-c", "sleep 600 >/dev/null 2>&1 &"], check=True)


def delegate(value):
    return workerd.current_job().submit("mark", [value], reply=True).result(30)
