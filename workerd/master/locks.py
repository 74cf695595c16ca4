"""What a daemon must have before it serves: its folders and their locks."""

import base64
import contextlib
import os
import resource
import time

from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.linux.files import publish, sync_folder
from workerd.linux.locks import try_lock
from workerd.protocol.control import PID_FILE
from workerd.spool.layout import make_spool


def _lock(path: str, seconds: float) -> int | None:
    deadline = time.monotonic() + seconds
    while (descriptor := try_lock(path)) is None and time.monotonic() < deadline:
        time.sleep(0.005)
    return descriptor


class Locks:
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
        self.host_id = ""
        self._spool_lock: int | None = None
        if catalog.spool:
            self.repair_spool()
        else:  # nothing here outlasts this run, so its identity need not
            self.host_id = os.urandom(8).hex()
        self.workers_lock = self._wait_for_old_workers()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))

    def repair_spool(self) -> None:
        """Make and lock the spool: at the start, and again if somebody has deleted it."""
        catalog = self._catalog
        make_spool(catalog.spool, catalog.submitters)
        path = f"{catalog.spool}/.claimed/home"
        with contextlib.suppress(FileNotFoundError):
            if self._spool_lock is not None and os.path.samefile(self._spool_lock, path):
                return
        lock = _lock(path, 0.2)
        if lock is None:
            raise BlockingIOError(
                f"another workerd is serving the spool {catalog.spool}; give each its own"
            )
        try:
            self._name_host(lock)
        except OSError:
            os.close(lock)
            raise
        if self._spool_lock is not None:
            os.close(self._spool_lock)
        self._spool_lock = lock

    def _name_host(self, file: int) -> None:
        stored = os.pread(file, 100, 0).strip(b"\0").decode()
        self.host_id = self.host_id or stored or os.urandom(8).hex()
        if stored != self.host_id:
            os.pwrite(file, self.host_id.encode(), 0)
            os.fsync(file)
            spool, state = self._catalog.spool, self._catalog.state
            sync_folder(f"{spool}/.claimed")
            for folder in (spool, os.path.dirname(spool), os.path.dirname(state)):
                with contextlib.suppress(PermissionError):  # so it was not we who made them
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
