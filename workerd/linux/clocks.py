"""What the wall clock cannot tell: whether it was stepped, and which boot this is."""

import contextlib
import os
import time
from pathlib import Path

_START_TIME = 19  # in /proc/PID/stat, counted from the field after the name


def wall_offset() -> float:
    """The wall clock less the time since boot. A step changes it; slewing or sleep does not."""
    while True:
        before = time.clock_gettime(time.CLOCK_BOOTTIME)
        wall = time.time()
        if time.clock_gettime(time.CLOCK_BOOTTIME) - before < 0.1:  # else we were interrupted
            return wall - before


def boot_id() -> str:
    """Changes when the host boots or the container starts; where /proc hides that, every time."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return os.urandom(16).hex()
    with contextlib.suppress(OSError):  # a container shares the kernel's id, but has its own init
        fields = Path("/proc/1/stat").read_text().rpartition(")")[2].split()
        boot += f"/{fields[_START_TIME]}"
    return boot
