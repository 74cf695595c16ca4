"""Keep a ledger outside the daemon, and notice when more jobs run at once than may.

The kernel's locks do the counting, since a process that is killed gives them up. Run as a program,
this file is a command task.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import struct
import sys
import time

_LEDGER = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _note(event, name):
    """A worker leads a session, so a command notes its worker's pid too."""
    os.write(_LEDGER, f"{event} {name} {os.getsid(0)} {time.monotonic()}\n".encode())


def _take(locks, key):
    byte = int.from_bytes(hashlib.sha1(key.encode()).digest()[:7])
    try:
        fcntl.fcntl(locks, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, byte, 1, 0))
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def running(name, lock=None, slots=0):
    """`slots` is at most 2: with more, a job could find each one taken at a different moment."""
    with open("locks", "ab") as locks:
        if not _take(locks, f"job {name}"):
            _note("overlap", name)
        if lock and not _take(locks, f"lock {lock}"):
            _note("past_lock", name)
        if slots and not any(_take(locks, f"slot {slot}") for slot in range(slots)):
            _note("past_slots", name)
        _note("start", name)
        yield
        _note("end", name)


def work(name, seconds=0, lock=None, slots=0, **_for_the_audit):
    with running(name, lock, slots):
        if seconds:
            time.sleep(seconds)


if __name__ == "__main__":
    work(**json.load(sys.stdin))
