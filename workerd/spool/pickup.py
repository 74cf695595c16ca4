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
from collections.abc import Callable, Iterable

from workerd.core.parsing.values import show_size
from workerd.core.split import WINDOW
from workerd.spool import claims
from workerd.spool.claims import Claimed
from workerd.spool.watch import SCAN_PERIOD, SETTLE, Arrival, Watcher

QUIET = 2.0
QUIET_IF_IN_DOUBT = 60.0
LONGEST_STALL = 3600
_LATE_APPEND = 5  # seconds; a writer that has looked a name up holds nothing that a lease can see
_AFTER_AN_ERROR = 0.5
OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KINDS = {stat.S_IFLNK: "a symlink", stat.S_IFIFO: "a FIFO", stat.S_IFDIR: "a folder"}

Refuse = Callable[[bytes, str], None]  # takes a name and a reason


class Pickup:
    def __init__(self, spool: str, watcher: Watcher, refuse: Refuse) -> None:
        """`refuse` takes what can never be a job file out of `incoming/`."""
        self._spool = spool
        self._incoming = os.fsencode(f"{spool}/incoming/")
        self.folder = os.fsencode(f"{spool}/.claimed/")
        self._watcher = watcher
        self._refuse = refuse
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

    def claim(
        self,
        names: Iterable[tuple[bytes, Arrival]],
        most_bytes: float,
        on_error: Callable[[OSError], None],
    ) -> list[Claimed]:
        """A file that gives an error stays, and is tried again after the others."""
        claimed = []
        self.serial = max(self.serial, time.time_ns())  # an id may be made of it
        for name, how in names:
            try:
                file = self._take(name, how)
            except OSError as error:
                on_error(error)
                again = how if how is Arrival.MOVED else Arrival.FOUND
                self._watcher.look_again(name, again, _AFTER_AN_ERROR)
                continue
            if file:
                claimed.append(file)
                most_bytes -= file.size
                if most_bytes <= 0:
                    break
        return claimed

    def _take(self, name: bytes, how: Arrival) -> Claimed | None:
        try:
            descriptor = os.open(self._incoming + name, OPEN_FLAGS)
        except (FileNotFoundError, BlockingIOError):
            return None
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.ENXIO, errno.EACCES, errno.EPERM):
                raise
            self._cannot_read(name)
            return None
        try:
            return self._take_open(name, how, descriptor)
        finally:
            os.close(descriptor)

    def _take_open(self, name: bytes, how: Arrival, descriptor: int) -> Claimed | None:
        leased = self._lease(descriptor)
        status = os.fstat(descriptor)
        size = status.st_size
        if not stat.S_ISREG(status.st_mode):
            self._cannot_read(name)
            return None
        origin = claims.origin(name, status)
        if origin.name != name and how is Arrival.MOVED:
            how = Arrival.FOUND  # our own rename says nothing about its writer
        if not (leased and size) and self._is_unfinished(name, how, leased, descriptor):
            return None
        if leased and how is not Arrival.MOVED and self._is_just_closed(name, how, status):
            return None
        if leased is None and self._watcher.has_unseen_write(name):
            self._watcher.look_again(name, Arrival.FOUND, QUIET)
            return None
        if size - origin.start > self.largest:
            limit = show_size(self.largest)
            self._refuse(name, f"the file is over {limit}; split it, or raise limits.file")
            return None
        keep = 0 if how is Arrival.MOVED else _seconds_to_keep(origin.name, how, leased, status)
        self.serial += 1
        file = Claimed(
            self.serial,
            origin.name,
            claims.NAME % (self.folder, self.serial, origin.start, size, keep, origin.name[-200:]),
            origin.start,
            size,
            keep,
            origin.dropped_at,
            claims.dropper_of(descriptor, status),
            os.read(descriptor, size) if size <= WINDOW else None,
        )
        if not self._move(name, file.path):
            return None
        # From here on the file must be given back or stored: a later claim would bury it.
        try:
            if not _is_undisturbed(descriptor, file.path, status, leased):
                claims.give_back(self._spool, file, file.start)
                return None
        except OSError as error:
            raise Stranded(error) from None
        return file

    def _move(self, name: bytes, target: bytes) -> bool:
        path = self._incoming + name
        try:
            os.rename(path, target)
        except FileNotFoundError:
            if os.path.lexists(path):  # it is our folder that has gone, which a scan mends
                self._watcher.rescan()
            return False
        except PermissionError:
            self._refuse(name, "workerd may not move it; its user must own incoming/")
            return False
        return True

    def give_back_if_changed(self, file: Claimed) -> bool:
        """For a claim that a crash or an error cut short, before it could be checked."""
        try:
            changed = self._has_changed(file)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            changed = True
        if changed:
            claims.give_back(self._spool, file, file.start)
        return changed

    def _has_changed(self, file: Claimed) -> bool:
        descriptor = os.open(file.path, OPEN_FLAGS)
        try:
            leased = self._lease(descriptor)
            status = os.fstat(descriptor)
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

    def _is_unfinished(self, name: bytes, how: Arrival, leased: bool | None, file: int) -> bool:
        status = os.fstat(file)
        age = _age(status)
        if leased is False:
            self._watcher.writing.add(name)
            wait = min(max(age, 0.001), QUIET)
        elif leased:  # empty: made, and perhaps about to be written
            wait = QUIET - age
        else:
            whole = os.pread(file, 64, max(status.st_size - 64, 0)).rstrip().endswith((b"}", b"]"))
            wait = self._quiet_period(name, how, whole) - age
        if wait > 0:
            again = how if wait <= QUIET else Arrival.FOUND
            self._watcher.look_again(name, again, min(wait, SCAN_PERIOD))
        return wait > 0

    def _quiet_period(self, name: bytes, how: Arrival, ends_with_a_job: bool) -> float:
        """Without a lease: how long a file must be left unchanged."""
        if name in self._watcher.writing:  # its close will tell, unless it was only touched
            return QUIET_IF_IN_DOUBT if ends_with_a_job else LONGEST_STALL
        if how is Arrival.FOUND:
            return QUIET if ends_with_a_job else QUIET_IF_IN_DOUBT
        return 0 if ends_with_a_job else QUIET

    def _is_just_closed(self, name: bytes, how: Arrival, status: os.stat_result) -> bool:
        """For a file that has no writer: whether its close may have gone unseen so far."""
        if name in self._watcher.writing:
            seconds = SETTLE
        elif how is Arrival.FOUND:
            seconds = SETTLE - _age(status)
        else:
            return False
        if seconds > 0:
            self._watcher.let_settle(name, seconds)
        return seconds > 0

    def _cannot_read(self, name: bytes) -> None:
        try:
            status = os.lstat(self._incoming + name)
        except FileNotFoundError:
            return
        age = _age(status)
        if not stat.S_ISREG(status.st_mode):
            kind = _KINDS.get(stat.S_IFMT(status.st_mode), "a special file")
            self._refuse(name, f"it is {kind}; drop a regular file")
        elif age < 1:  # a chmod may follow
            self._watcher.look_again(name, Arrival.FOUND, SETTLE)
        elif name not in self._watcher.writing or age > QUIET_IF_IN_DOUBT:
            self._refuse(
                name,
                f"workerd's user may not read it (mode {stat.S_IMODE(status.st_mode):04o}, owner "
                f"{status.st_uid}); mkstemp and tempnam make such files: chmod it to 0644 first",
            )


class Stranded(Exception):
    """A file is in `.claimed/`, and only a look at that folder will find it again."""


def _age(status: os.stat_result) -> float:
    return abs(time.time() - status.st_ctime)


def _is_undisturbed(file: int, path: bytes, before: os.stat_result, leased: bool | None) -> bool:
    """Whether what was renamed is the file that was checked, with still no writer."""
    after = os.lstat(path)
    if after.st_ino != before.st_ino or after.st_size != before.st_size:
        return False
    if leased:
        return fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_RDLCK
    return after.st_mtime_ns == before.st_mtime_ns


def _seconds_to_keep(name: bytes, how: Arrival, leased: bool | None, status: os.stat_result) -> int:
    if status.st_nlink > 1:  # what is written through its other name is not meant for us
        return 0
    has_lines = not name.lower().endswith(b".json")  # people append to these
    if not leased and (has_lines or how is Arrival.FOUND):
        return LONGEST_STALL if time.time() - status.st_ctime < LONGEST_STALL else 0
    return _LATE_APPEND if has_lines else 0


def ignore_lease_breaks() -> None:
    """A writer that opens a leased file makes the kernel send SIGIO, which would be fatal."""
    signal.signal(signal.SIGIO, signal.SIG_IGN)
