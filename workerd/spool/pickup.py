"""Claim finished job files, by renaming them into a private folder before they are stored.

A file that is still being written is never taken. A read lease shows that exactly, but needs the
file's owner or CAP_LEASE. Without one, inotify's events and a quiet period decide, and the file is
kept for a while in case its writer had only stalled.
"""

import errno
import fcntl
import os
import signal
import stat
import time
from collections.abc import Callable
from itertools import islice

from workerd.core.parsing.split import WINDOW
from workerd.core.parsing.values import show_size
from workerd.spool import claims
from workerd.spool.claims import Claimed
from workerd.spool.watch import FOUND, MOVED, SCAN_PERIOD, Watcher

QUIET = 2.0
QUIET_IF_IN_DOUBT = 60.0
LONGEST_STALL = 3600
_LATE_APPEND = 5  # seconds; a writer that has looked a name up holds nothing that a lease can see
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KINDS = {stat.S_IFLNK: "a symlink", stat.S_IFIFO: "a FIFO", stat.S_IFDIR: "a folder"}


class Pickup:
    def __init__(self, spool: str, watcher: Watcher, refuse: Callable[[bytes, str], None]) -> None:
        """`refuse(name, reason)` takes what can never be a job file out of `incoming/`."""
        self._spool = spool
        self._incoming = os.fsencode(f"{spool}/incoming/")
        self.folder = os.fsencode(f"{spool}/.claimed/")
        self._watcher, self._refuse = watcher, refuse
        self.largest = 0
        self.only_if_sure = False  # leave whatever a lease does not show to be finished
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

    def claim(
        self, most_files: int, most_bytes: int, on_error: Callable[[OSError], None]
    ) -> list[Claimed]:
        """A file that gives an error stays, and is tried again after the others."""
        claimed, watcher = [], self._watcher
        self.serial = max(self.serial, time.time_ns())  # an id may be made of it
        for name in list(islice(watcher.ready, most_files)):
            how = watcher.ready.pop(name, None)
            if how is None:
                continue
            try:
                file = self._take(name, how)
            except OSError as error:
                on_error(error)
                watcher.look_again(name, how if how == MOVED else FOUND, 0.5)
                continue
            if file:
                claimed.append(file)
                most_bytes -= file.size
                if most_bytes <= 0:
                    break
        return claimed

    def _take(self, name: bytes, how: int) -> Claimed | None:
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
            size, dropped_as, start = status.st_size, name, 0
            if self.only_if_sure and (not (leased and size) or claims.RETURNED in name):
                return None
            if claims.RETURNED in name:  # our own rename says nothing about its writer
                (dropped_as, start), how = claims.origin(name), FOUND if how == MOVED else how
            if not (leased and size) and self._unfinished(name, how, leased, descriptor):
                return None
            if size - start > self.largest:
                limit = show_size(self.largest)
                self._refuse(name, f"the file is over {limit}; split it, or raise limits.file")
                return None
            data = os.read(descriptor, size) if size <= WINDOW else None
            if data is None:  # it takes many commits, and a power cut must not take the rest away
                os.fsync(descriptor)
            keep = 0 if how == MOVED else _seconds_to_keep(dropped_as, how, leased, status)
            user = claims.dropper_of(descriptor, status)
            self.serial = serial = self.serial + 1
            home = claims.NAME % (self.folder, serial, start, size, keep, dropped_as[-200:])
            try:
                os.rename(path, home)
            except FileNotFoundError:
                if os.path.lexists(path):  # it is our folder that has gone, which a scan mends
                    self._watcher.rescan()
                return None
            except PermissionError:
                self._refuse(name, "workerd may not move it; its user must own incoming/")
                return None
            file = Claimed(serial, dropped_as, home, start, size, keep, status.st_ctime, user, data)
            # From here on the file must be given back or stored: a later claim would bury it.
            try:
                if not self._undisturbed(name, descriptor, home, status, leased):
                    claims.give_back(self._spool, file, start)
                    return None
            except OSError as error:
                raise Stranded(error) from None
            return file
        finally:
            os.close(descriptor)

    def has_changed(self, file: Claimed) -> bool:
        """For a claim that a crash or an error cut short: whether it should have been undone."""
        try:
            descriptor = os.open(file.path, _OPEN)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            return True
        try:
            leased, status = self._lease(descriptor), os.fstat(descriptor)
        finally:
            os.close(descriptor)
        return leased is False or status.st_size != file.size or not stat.S_ISREG(status.st_mode)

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

    def _unfinished(self, name: bytes, how: int, leased: bool | None, file: int) -> bool:
        status = os.fstat(file)
        age = abs(time.time() - status.st_ctime)
        if leased is False:  # a close event comes a moment before the writer lets go
            wait = min(max(age, 0.001), QUIET)
        elif leased:  # empty: made, and perhaps about to be written
            wait = QUIET - age
        else:
            whole = os.pread(file, 64, max(status.st_size - 64, 0)).rstrip().endswith((b"}", b"]"))
            if name in self._watcher.writing:  # its close will tell, unless it was only touched
                wait = (QUIET_IF_IN_DOUBT if whole else LONGEST_STALL) - age
            elif whole:
                wait = 0 if how else QUIET - age
            else:
                wait = (QUIET if how else QUIET_IF_IN_DOUBT) - age
        if wait > 0:
            self._watcher.look_again(name, how if wait <= QUIET else FOUND, min(wait, SCAN_PERIOD))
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
        self._watcher.writing.discard(name)
        self._watcher.read_events()
        return name not in self._watcher.writing and after.st_mtime_ns == before.st_mtime_ns

    def _cannot_read(self, name: bytes) -> None:
        try:
            status = os.lstat(self._incoming + name)
        except FileNotFoundError:
            return
        age = abs(time.time() - status.st_ctime)
        if not stat.S_ISREG(status.st_mode):
            kind = _KINDS.get(stat.S_IFMT(status.st_mode), "a special file")
            self._refuse(name, f"it is {kind}; drop a regular file")
        elif age < 1:  # a chmod may follow
            self._watcher.look_again(name, FOUND, 0.25)
        elif name not in self._watcher.writing or age > QUIET_IF_IN_DOUBT:
            self._refuse(
                name,
                f"workerd's user may not read it (mode {stat.S_IMODE(status.st_mode):04o}, owner "
                f"{status.st_uid}); mkstemp and tempnam make such files: chmod it to 0644 first",
            )


class Stranded(Exception):
    """A file is in `.claimed/`, and only a look at that folder will find it again."""


def _seconds_to_keep(name: bytes, how: int, leased: bool | None, status: os.stat_result) -> int:
    if status.st_nlink > 1:  # what is written through its other name is not meant for us
        return 0
    lines = not name.lower().endswith(b".json")  # people append to these
    if not leased and (lines or how == FOUND):
        return LONGEST_STALL * (time.time() - status.st_ctime < LONGEST_STALL)
    return _LATE_APPEND * lines


def ignore_lease_breaks() -> None:
    """A writer that opens a leased file makes the kernel send SIGIO, which would be fatal."""
    signal.signal(signal.SIGIO, signal.SIG_IGN)
