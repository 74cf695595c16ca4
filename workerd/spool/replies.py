"""`replies/`: a job's record when it ends, and its progress until then."""

import contextlib
import errno
import os
import time

from msgspec.json import encode

from workerd.core.record import Record
from workerd.linux.files import publish


def write_record(spool: str, record: Record) -> None:
    _write(spool, f"{record.id}.json", encode(record))
    remove(spool, f"{record.id}.state")
    # A submitter's link to its job file, which told other processes of the job until now.
    remove(spool, f"../receipts/{record.id}.json")


def write_state(spool: str, record: Record) -> None:
    """The record of a job that has not ended, once it has moved on from its first state."""
    _write(spool, f"{record.id}.state", encode(record))


def write_conflict(spool: str, record: Record) -> None:
    """The rejection of a job whose id, and so whose reply, belongs to another."""
    _write(spool, f"{record.id}.conflict", encode(record))


def write_progress(spool: str, id: str, progress: str) -> None:
    _write(spool, f"{id}.progress", progress.encode())


def _write(spool: str, name: str, data: bytes) -> None:
    try:
        publish(f"{spool}/replies/.draft", f"{spool}/replies/{name}", data + b"\n", sync=False)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:  # the id of a deeply nested child
            raise


def remove(spool: str, name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(f"{spool}/replies/{name}")


def remove_older(folder: str, seconds: float) -> None:
    """Retention for `replies/` and `rejected/`."""
    limit = time.time() - seconds
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.stat(follow_symlinks=False).st_ctime >= limit:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    import shutil

                    shutil.rmtree(entry)
                else:
                    os.unlink(entry)
