"""Tasks that keep a ledger outside the daemon, and notice when one job runs twice at once."""

import contextlib
import fcntl
import hashlib
import os
import subprocess
import time

import workerd

_LEDGER = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_LOCKS = os.open("locks", os.O_WRONLY | os.O_CREAT)


def _note(event, name):
    os.write(_LEDGER, f"{event} {name} {os.getpid()} {time.monotonic()}\n".encode())


@contextlib.contextmanager
def _running(name):
    byte = int.from_bytes(hashlib.sha1(name.encode()).digest()[:7])
    try:
        fcntl.lockf(_LOCKS, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except OSError:
        _note("overlap", name)
    _note("start", name)
    yield
    _note("end", name)
    fcntl.lockf(_LOCKS, fcntl.LOCK_UN, 1, byte)


def work(name, seconds=0):
    with _running(name):
        if seconds:
            time.sleep(seconds)


def tick():
    work(workerd.current_job().id)


def child(name):
    with _running(name):
        subprocess.run(["sleep", "0.02"], check=True)


def units(name, count):
    job = workerd.current_job()
    for unit in range(job.saved or 0, count):
        work(f"{name}/{unit}", 0.002)
        job.checkpoint(unit + 1)
