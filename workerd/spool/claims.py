"""`.claimed/`: files on their way into the store. A name holds all that recovery needs.

A file that somebody may yet write to is not removed once stored, but kept for a while. If it grows,
it goes back to `incoming/`, under a name that says where the rest begins.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator

from msgspec import Struct

from workerd.core.ids import new_id
from workerd.linux import acls
from workerd.linux.files import exists

NAME = b"%s%016x-%x-%x-%x-%s"  # the folder, serial, start, size, keep, and the name as dropped
RETURNED = b"@returned."
_CLAIM = re.compile(rb"([0-9a-f]{16})-([0-9a-f]+)-([0-9a-f]+)-([0-9a-f]+)-(.+)", re.DOTALL)
_RETURN = re.compile(
    rb"(.+)%s(\d{1,18})(?:-(\d{1,14}))?\.[0-9a-f]{21}\.json" % re.escape(RETURNED), re.DOTALL
)


class Claimed(Struct, gc=False):
    serial: int
    name: bytes
    path: bytes
    start: int  # what lies before was taken by an earlier claim
    size: int
    keep: int  # seconds for which it is watched for more, once stored
    dropped_at: float
    dropped_by: int | None
    data: bytes | None = None  # a small file is read as it is claimed


class Origin(Struct, gc=False):
    """What a file in `incoming/` was dropped as, which differs if it has been returned."""

    name: bytes
    start: int  # where the part that is not stored begins
    dropped_at: float


def dropper_of(file: int | bytes, status: os.stat_result) -> int | None:
    """The user who dropped a file; None for the daemon's own and root, who read every reply."""
    if status.st_uid not in (0, os.geteuid()):
        return status.st_uid
    # The daemon's copy of another user's bad jobs has an ACL, and with it this mode.
    if status.st_mode == stat.S_IFREG | 0o640:
        return acls.reader_of(file)
    return None


def _listed(folder: bytes) -> Iterator[tuple[Claimed, int]]:
    """Each claim, and the size that its file has now."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if parts := _CLAIM.fullmatch(entry.name):
                try:
                    status = entry.stat(follow_symlinks=False)
                    user = dropper_of(entry.path, status)
                except FileNotFoundError:
                    continue
                serial, start, size, keep = (int(each, 16) for each in parts.groups()[:4])
                file = Claimed(
                    serial, parts[5], entry.path, start, size, keep, status.st_ctime, user
                )
                yield file, status.st_size


def left_over(folder: bytes) -> list[Claimed]:
    """Files that were claimed and are not yet removed, in the order of their claims."""
    return sorted((file for file, _ in _listed(folder)), key=lambda file: file.serial)


def give_back(spool: str, file: Claimed, start: int) -> None:
    os.rename(file.path, os.fsencode(f"{spool}/incoming/") + name_for_return(file.name, start))


def name_for_return(name: bytes, start: int, dropped_at: float | None = None) -> bytes:
    """A new name in `incoming/`, since the file's own may be in use again."""
    when = b"" if dropped_at is None else b"-%d" % (dropped_at * 1000)
    return b"%s%s%d%s.%s.json" % (name[-180:], RETURNED, start, when, new_id().encode())


def origin(name: bytes, status: os.stat_result) -> Origin:
    parts = _RETURN.fullmatch(name) if RETURNED in name else None
    if not parts:
        return Origin(name, 0, status.st_ctime)
    dropped_as, start, milliseconds = parts.groups()
    dropped_at = int(milliseconds) / 1000 if milliseconds else status.st_ctime
    return Origin(dropped_as, int(start), dropped_at)


def retire(files: list[Claimed]) -> None:
    """Their jobs are stored."""
    for file in files:
        try:
            if file.keep:
                folder, _, name = file.path.rpartition(b"/")
                os.rename(file.path, b"%s/kept/%s" % (folder, name))
            else:
                os.unlink(file.path)
        except FileNotFoundError:
            if exists(file.path):  # it is kept/ that has gone
                raise


def sweep_kept(spool: str) -> int:
    """Give back the kept files that have grown, and remove the quiet. Returns how many stay."""
    staying = 0
    for file, size in _listed(os.fsencode(f"{spool}/.claimed/kept")):
        if size > file.size:
            give_back(spool, file, file.size)
        elif abs(time.time() - file.dropped_at) < file.keep:
            staying += 1
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(file.path)
    return staying
