"""A file that holds disk space for a SQLite store, to be given up when the disk is full.

Cancelling or running a backlog takes room too, and only that can get a full store going again.
"""

import contextlib
import errno
import os

_STEP = 1 << 18
_MOST_FOR_JOBS = 256 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def size_for(in_use: int, reusable: int, log: int) -> int:
    """Room to fold the log into the store, and for the rows of its jobs to grow as they end."""
    return log + max(min(in_use // 2, _MOST_FOR_JOBS) - reusable, 0)


class Reserve:
    def __init__(self, store: str) -> None:
        self._path = f"{store}-reserve"
        self._size = 0  # known to be held

    def grow_to(self, size: int) -> bool:
        """Returns False if the disk has no room for that."""
        if size <= self._size:
            return True
        size = (size + size // 8) // _STEP * _STEP + _STEP  # so that it seldom has to
        try:
            self._allocate(size)
        except OSError as error:
            if error.errno in _NO_ROOM:
                return False
        self._size = size  # after any other error, the store does without
        return True

    def take_what_is_left(self, most: int) -> None:
        """So that nothing else fills it, such as a spool on the same disk."""
        self.release()
        with contextlib.suppress(OSError):
            disk = os.statvfs(self._path)
            self._allocate(min(most, disk.f_bavail * disk.f_frsize))

    def release(self) -> None:
        self._size = 0
        with contextlib.suppress(OSError):
            os.truncate(self._path, 0)

    def _allocate(self, size: int) -> None:
        file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        try:
            os.posix_fallocate(file, 0, size)
        finally:
            os.close(file)
