"""File locks. The kernel frees them when their holders die, so none goes stale."""

import fcntl
import os


def try_lock(path: str) -> int | None:
    """A descriptor that holds `path` exclusively until closed, or None if it is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
