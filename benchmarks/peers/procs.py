"""Find, measure and end this process's own descendants (Linux only)."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterable
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep workers whose parent died in our tree, so that none outlives the harness."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER)")


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the command name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def tree(root: int) -> list[int]:
    """`root` and its live descendants, parents first."""
    children: dict[int, list[int]] = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):
            state, parent = _stat(pid)[:2]
            if state != "Z":
                children.setdefault(int(parent), []).append(pid)
    found = [root]
    for pid in found:
        found.extend(children.get(pid, ()))
    return found


def descendants() -> list[int]:
    return tree(os.getpid())[1:]


def kill_all(select: Callable[[], list[int]]) -> None:
    """SIGKILL until `select` finds nothing; stop all first so none reacts to a death."""
    while pids := select():
        for sig in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, sig)
        time.sleep(0.01)


def _total(files: Iterable[Path], *keys: str) -> int:
    lines = (line for file in files for line in file.read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(keys))


def pss_mib(pids: Iterable[int]) -> float:
    return round(_total((Path(f"/proc/{p}/smaps_rollup") for p in pids), "Pss:") / 1024, 1)


def cpu_seconds(pids: Iterable[int]) -> float:
    return sum(int(ticks) for pid in pids for ticks in _stat(pid)[11:13]) / os.sysconf("SC_CLK_TCK")


def context_switches(pids: Iterable[int]) -> int:
    threads = (t for p in pids for t in Path(f"/proc/{p}/task").glob("*/status"))
    return _total(threads, "voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:")
