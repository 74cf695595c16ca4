"""What a worker becomes when it leaves processes behind: their ancestor, and no more.

It starts Python afresh, so that it holds none of the app's memory or descriptors meanwhile. Its
arguments are the pids of the libraries' helpers, which stay for as long as the others run.
"""

import os
import signal
import sys

from workerd.linux import libc, processes
from workerd.linux.title import set_title

_TIME_TO_EXIT = 1.0  # for a helper: by itself, and again after TERM


def main() -> None:
    helpers = set(map(int, sys.argv[1:]))
    set_title("workerd: background")
    libc.set_thread_name("workerd-waits")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    while not helpers.issuperset(processes.children(os.getpid())):
        helpers.discard(os.wait()[0])
    _end_helpers()


def _end_helpers() -> None:
    """Most clean up and exit once their pipes have closed. The template kills what is left."""
    if left := processes.wait_for_children(_TIME_TO_EXIT):
        names = " ".join(f"{pid}:{processes.name_of(pid)}" for pid in left)
        print(f"workerd: ended helper processes: {names}", file=sys.stderr)
        for pid in left:
            processes.signal_tree(pid, signal.SIGTERM)
        processes.wait_for_children(_TIME_TO_EXIT)
