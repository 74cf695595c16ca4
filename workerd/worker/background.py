"""What a worker becomes when its job leaves processes running: their ancestor, and no more.

It starts Python afresh, so that it holds none of the app's memory meanwhile.
"""

import contextlib
import os

from workerd.linux import libc
from workerd.linux.title import set_title


def main() -> None:
    set_title("workerd: background")
    libc.set_thread_name("workerd-waits")
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
