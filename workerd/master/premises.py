"""What a daemon must have before it serves: its folders and their locks."""

import base64
import contextlib
import os
import resource
import time

from workerd.core.catalog import Catalog
from workerd.core.control import PID_FILE
from workerd.core.errors import WorkerdError
from workerd.linux.files import publish, sync_folder
from workerd.linux.locks import try_lock
from workerd.spool.layout import make_spool


def _lock(path: str, seconds: float) -> int | None:
    deadline = time.monotonic() + seconds
    while (descriptor := try_lock(path)) is None and time.monotonic() < deadline:
        time.sleep(0.005)
    return descriptor


class Premises:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        os.makedirs(catalog.state, 0o700, exist_ok=True)
        pid_file = f"{catalog.state}/{PID_FILE}"
        # A command that writes the store while the daemon is down holds this for a moment.
        self._pid_lock = _lock(pid_file, 1.0)
        if self._pid_lock is None:
            with open(pid_file) as file:
                raise WorkerdError(
                    f"workerd already runs on {catalog.state}, as pid {file.read().strip()}"
                )
        os.ftruncate(self._pid_lock, 0)
        with contextlib.suppress(OSError):  # a full disk must not keep the daemon down
            os.write(self._pid_lock, b"%d\n" % os.getpid())
        self.home = ""
        self._spool_lock: int | None = None
        self.repair_spool()
        self.workers_lock = self._wait_for_old_workers()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))

    def repair_spool(self) -> None:
        """Make and lock the spool: at the start, and again if somebody has deleted it."""
        catalog = self._catalog
        make_spool(catalog.spool, catalog.submitters)
        if self._spool_lock is not None and os.fstat(self._spool_lock).st_nlink:
            return
        lock = _lock(f"{catalog.spool}/.claimed/home", 0.2)
        if lock is None:
            raise BlockingIOError(
                f"another workerd is serving the spool {catalog.spool}; give each its own"
            )
        if self._spool_lock is not None:
            os.close(self._spool_lock)
        self._spool_lock = lock
        stored = os.pread(lock, 100, 0).decode()
        self.home = self.home or stored or os.urandom(8).hex()
        if stored != self.home:
            os.pwrite(lock, self.home.encode(), 0)
            os.fsync(lock)
            for folder in (f"{catalog.spool}/.claimed", catalog.spool):
                sync_folder(folder)

    def _wait_for_old_workers(self) -> int:
        """Every worker holds this lock, so no job starts while a killed master's still die."""
        path = f"{self._catalog.state}/workers.lock"
        lock = _lock(path, 10)
        if lock is None:
            raise WorkerdError(
                f"workers of an earlier daemon are still alive; `fuser {path}` names them"
            )
        return lock

    def release(self) -> None:
        """The file stays, empty: removing it would let two daemons lock two different ones."""
        assert self._pid_lock is not None
        with contextlib.suppress(OSError):
            os.ftruncate(self._pid_lock, 0)


def secret_file(catalog: Catalog) -> str:
    """The key that signs callbacks; one is made if the catalog names none."""
    path = catalog.outbound.secret_file or f"{catalog.state}/callback.secret"
    if not catalog.outbound.secret_file and not os.path.exists(path):
        secret = b"whsec_%s\n" % base64.b64encode(os.urandom(32))
        publish(f"{path}.new", path, secret, sync=True, mode=0o600)
    if not os.access(path, os.R_OK):
        raise WorkerdError(f"outbound.secret_file: {path} cannot be read")
    return path
