"""How many processors this process can really use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(own: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int:
    """The CPUs that it may run on, within the quota of its container, service or slice."""
    cpus = len(os.sched_getaffinity(0))
    for folder in _groups(own, Path(root)):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, then v1
            with contextlib.suppress(OSError, ValueError):  # no quota is "max" in v2
                text = " ".join((folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:  # and -1 in v1
                    cpus = min(cpus, math.ceil(quota / period))
    return cpus


def _groups(own: str, root: Path) -> Iterator[Path]:
    """The folder of each control group that limits this process's CPU time."""
    try:
        lines = Path(own).read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            # A container sees its own group at the top, whatever the path says.
            for each in (group, *group.parents):
                yield root / controllers / each
