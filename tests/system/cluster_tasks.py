"""Tasks that check their own limits with file locks, which only a process's end releases."""

import fcntl
import os
import time


def note(file, line):
    with open(f"../{file}", "a") as ledger:
        ledger.write(f"{line}\n")


def note_run(number):
    note("ran", f"{number} {os.path.basename(os.getcwd())}")


def plain(number):
    note_run(number)
    return number


def limited(number, key, most, seconds=0.002):
    """At most `most` jobs with this key may run at once. With no `seconds`, it waits for a file."""
    files = [os.open(f"../{key}.{slot}", os.O_CREAT | os.O_RDWR) for slot in range(most + 1)]
    try:
        fcntl.flock(files[0], fcntl.LOCK_EX)  # one job looks at a time
        if not any(map(_take, files[1:])):
            note("exceeded", f"{key} by {number}")
        fcntl.flock(files[0], fcntl.LOCK_UN)
        note_run(number)
        time.sleep(seconds)
        while not seconds and not os.path.exists("../finish"):
            time.sleep(0.05)
    finally:
        for file in files:
            os.close(file)
    return number


def _take(file):
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
