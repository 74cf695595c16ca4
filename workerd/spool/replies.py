"""`replies/`: a job's record when it ends, and its progress until then."""

import contextlib
import errno
import os
import time

from msgspec.json import Encoder

from workerd.core.catalog import Catalog
from workerd.core.record import Record
from workerd.linux.files import publish

_line_of = Encoder().encode_lines


class ReplyFolder:
    """Each file is for the daemon, root and `reader`, unless the catalog shares replies."""

    def __init__(self, catalog: Catalog) -> None:
        self._folder = f"{catalog.spool}/replies"
        self._shared = catalog.share_replies

    def write_record(self, record: Record, reader: int | None) -> None:
        self._write(f"{record.id}.json", _line_of([record]), reader)
        self.remove(f"{record.id}.state")
        # The submitter's copy of its job, which told its other processes of the job until now.
        self.remove(f"../receipts/{record.id}.json")

    def write_state(self, record: Record, reader: int | None) -> None:
        """The record of a job that has not ended, once it has moved on from its first state."""
        self._write(f"{record.id}.state", _line_of([record]), reader)

    def write_conflict(self, record: Record, reader: int | None) -> None:
        """The rejection of a job whose id, and so whose reply, belongs to another."""
        self._write(f"{record.id}.conflict", _line_of([record]), reader)

    def write_progress(self, id: str, progress: str, reader: int | None) -> None:
        self._write(f"{id}.progress", f"{progress}\n".encode(), reader)

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self._folder}/{name}")

    def _write(self, name: str, data: bytes, reader: int | None) -> None:
        draft = f"{self._folder}/.draft"
        path = f"{self._folder}/{name}"
        try:
            if self._shared:
                publish(draft, path, data, sync=False)
            else:
                publish(draft, path, data, sync=False, mode=0o600, reader=reader)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:  # the id of a deeply nested child
                raise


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
