"""Claim finished job files, by renaming them into a private folder before they are stored.

A file that is still being written is never taken. A read lease shows that exactly, but needs the
file's owner or CAP_LEASE; without one, inotify's events and a quiet period decide.
"""

import errno
import fcntl
import os
import signal
import stat
import time
from collections.abc import Callable
from itertools import islice

from msgspec import Struct

from workerd.core.ids import new_id
from workerd.core.split import WINDOW
from workerd.core.values import show_size
from workerd.spool.watch import Watcher

LARGE_FILE = 32 << 20  # read in the background, so that it holds up no other file
QUIET = 2.0
QUIET_IF_CUT_OFF = 60.0
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KINDS = {stat.S_IFLNK: "a symlink", stat.S_IFIFO: "a FIFO", stat.S_IFDIR: "a folder"}


class Claimed(Struct, gc=False):
    serial: int
    name: bytes
    path: bytes
    size: int
    dropped_at: float
    data: bytes | None = None  # a small file is read as it is claimed


class Pickup:
    def __init__(self, spool: str, watcher: Watcher, refuse: Callable[[bytes, str], None]) -> None:
        """`refuse(name, reason)` takes what can never be a job file out of `incoming/`."""
        self._incoming = os.fsencode(f"{spool}/incoming/")
        self.folder = os.fsencode(f"{spool}/.claimed/")
        self._watcher, self._refuse = watcher, refuse
        self.largest = 0
        self.serial = time.time_ns()
        self._leases = self._leases_work()

    def _leases_work(self) -> bool:
        """NFS refuses leases just as a writer would."""
        descriptor = os.open(self.folder + b"lease-probe", os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            return False
        finally:
            os.close(descriptor)
        return True

    def left_over(self) -> list[Claimed]:
        """Files that were claimed and are not yet removed, in the order of their claims."""
        found = []
        for entry in os.listdir(self.folder):
            if entry[16:17] == b"-":
                path = self.folder + entry
                try:
                    status = os.stat(path)
                except FileNotFoundError:
                    continue
                serial = int(entry[:16], 16)
                found.append(Claimed(serial, entry[17:], path, status.st_size, status.st_ctime))
                self.serial = max(self.serial, serial)
        return sorted(found, key=lambda claimed: claimed.serial)

    def claim(self, most_files: int, most_bytes: int) -> list[Claimed]:
        claimed, ready = [], self._watcher.ready
        for name in list(islice(ready, most_files)):
            announced = ready.pop(name, None)
            if announced is not None and (file := self._take(name, announced)):
                claimed.append(file)
                most_bytes -= file.size
                if most_bytes <= 0:
                    break
        return claimed

    def _take(self, name: bytes, announced: bool) -> Claimed | None:
        path = self._incoming + name
        try:
            descriptor = os.open(path, _OPEN)
        except (FileNotFoundError, BlockingIOError):
            return None
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.ENXIO, errno.EACCES, errno.EPERM):
                raise
            self._cannot_read(name)
            return None
        try:
            leased = self._lease(descriptor)
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                self._cannot_read(name)
                return None
            size = status.st_size
            if not (leased and size) and self._unfinished(name, announced, leased, descriptor):
                return None
            if size > self.largest:
                limit = show_size(self.largest)
                self._refuse(name, f"the file is over {limit}; split it, or raise limits.file")
                return None
            self.serial += 1
            home = b"%s%016x-%s" % (self.folder, self.serial, name[-230:])
            try:
                os.rename(path, home)
            except FileNotFoundError:
                self._watcher.rescan()  # which also makes a missing folder again
                return None
            except PermissionError:
                self._refuse(name, "workerd may not move it; its user must own incoming/")
                return None
            if not self._undisturbed(name, descriptor, home, status, leased):
                self._put_back(home, name)
                return None
            data = os.read(descriptor, size) if size <= WINDOW else None
            return Claimed(self.serial, name, home, size, status.st_ctime, data)
        finally:
            os.close(descriptor)

    def _lease(self, descriptor: int) -> bool | None:
        """Whether no writer has the file open; None if there is no telling."""
        if not self._leases:
            return None
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return False
        except OSError:
            return None
        return True

    def _unfinished(self, name: bytes, announced: bool, leased: bool | None, file: int) -> bool:
        status = os.fstat(file)
        age = abs(time.time() - status.st_ctime)
        if leased is False:  # a close event comes a moment before the writer lets go
            wait = min(max(age, 0.001), QUIET)
        elif leased:  # empty: made, and perhaps about to be written
            wait = QUIET - age
        elif name in self._watcher.writing:
            return True  # its close will tell
        elif not os.pread(file, 64, max(status.st_size - 64, 0)).rstrip().endswith((b"}", b"]")):
            wait = (QUIET if announced else QUIET_IF_CUT_OFF) - age
        else:
            wait = 0 if announced else QUIET - age
        if wait > 0:
            self._watcher.look_again(name, announced, wait)
        return wait > 0

    def _undisturbed(
        self, name: bytes, descriptor: int, home: bytes, before: os.stat_result, leased: bool | None
    ) -> bool:
        """Whether what was renamed is the file that was checked, with still no writer."""
        after = os.lstat(home)
        if after.st_ino != before.st_ino or after.st_size != before.st_size:
            return False
        if leased:
            return fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK
        self._watcher.read_events()
        return name not in self._watcher.writing

    def _put_back(self, home: bytes, name: bytes) -> None:
        """Under a new name, since its own may be in use again."""
        stem, _, ending = name.rpartition(b".")
        other = b"%s.%s.%s" % (stem[:200], new_id().encode(), ending)
        os.rename(home, self._incoming + other)
        self._watcher.read_events()
        self._watcher.ready[other] = False  # our own rename says nothing about its writer

    def _cannot_read(self, name: bytes) -> None:
        try:
            status = os.lstat(self._incoming + name)
        except FileNotFoundError:
            return
        if not stat.S_ISREG(status.st_mode):
            kind = _KINDS.get(stat.S_IFMT(status.st_mode), "a special file")
            self._refuse(name, f"it is {kind}; drop a regular file")
        elif abs(time.time() - status.st_ctime) < 1:  # a chmod may follow
            self._watcher.look_again(name, False, 0.25)
        elif name not in self._watcher.writing:
            self._refuse(
                name,
                f"workerd's user may not read it (mode {stat.S_IMODE(status.st_mode):04o}, owner "
                f"{status.st_uid}); mkstemp and tempnam make such files: chmod it to 0644 first",
            )


def ignore_lease_breaks() -> None:
    """A writer that opens a leased file makes the kernel send SIGIO, which would be fatal."""
    signal.signal(signal.SIGIO, signal.SIG_IGN)
