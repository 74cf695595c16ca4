"""The title that `ps` shows, for processes that run on an app's Python and so lack setproctitle.

The kernel shows the memory that held the command line, which Python has copied and never reads.
"""

import ctypes
from functools import cache

from workerd.linux import IS_LINUX

_ARG_START, _ARG_END = 45, 46  # in /proc/PID/stat, counted from the field after the name


@cache
def _command_line() -> memoryview:
    with open("/proc/self/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
    start = int(fields[_ARG_START])
    end = int(fields[_ARG_END])
    return memoryview((ctypes.c_char * (end - start)).from_address(start)).cast("B")


def set_title(title: str) -> None:
    if IS_LINUX:
        line = _command_line()
        line[:] = title.encode()[: len(line) - 1].ljust(len(line), b"\0")
