"""Have the kernel kill a process group when a pipe's write end closes, as at the master's death."""

import contextlib
import fcntl
import os
import signal

from workerd.linux import IS_LINUX

descriptors: list[int] = []  # of this process's lifeline: for its own group, then for a child's


def hold(lifeline: int) -> None:
    """Tie this process's group to the pipe."""
    if not IS_LINUX:
        return
    descriptors[:] = [lifeline]
    _tie(lifeline, os.getpgrp())
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)
        os._exit(1)  # it had closed already


def extend_to(group: int) -> None:
    """Tie one more group to it, in place of the last that was given here."""
    if len(descriptors) == 1:  # each opening of the pipe can name one group
        path = f"/proc/self/fd/{descriptors[0]}"
        descriptors.append(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    if descriptors:
        with contextlib.suppress(ProcessLookupError):
            _tie(descriptors[1], group)


def _tie(descriptor: int, group: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -group)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
