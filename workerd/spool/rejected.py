"""`rejected/`: what could not run, as it was dropped, beside its reason."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from itertools import islice

from workerd.core.errors import printable
from workerd.core.ids import new_id
from workerd.linux.files import create, exists, publish, sync_folder
from workerd.spool.claims import Claimed
from workerd.spool.layout import is_job_file

REASON = ".reason"
NOTE = ".lacks."  # before a name: see `missing_names`
MOST_REASONS = 1000


def shown(name: bytes) -> str:
    """A file's name, fit for a log line or a record."""
    return printable(name.decode(errors="backslashreplace"))


def explain(spool: str, name: bytes, reasons: Iterable[str]) -> str:
    """Write the reason file, and return the free path that it speaks of."""
    stem = f"{spool}/rejected/{os.fsdecode(name[-220:])}"
    path = _free_path(stem)
    lines = list(islice(reasons, MOST_REASONS + 1))
    if len(lines) > MOST_REASONS:
        lines[MOST_REASONS] = "... and more"
    with contextlib.suppress(FileNotFoundError):  # it spoke of an earlier file of this name
        os.unlink(note_of(path))
    text = "".join(f"{printable(line)}\n" for line in lines)
    publish(f"{spool}/rejected/.{new_id()}", path + REASON, text.encode(), sync=False)
    return path


def _free_path(stem: str) -> str:
    """After a few numbers come ids, so that one name that is dropped often needs no long search."""
    path = stem
    number = 0
    while exists(path + REASON) or exists(path):
        number += 1
        path = f"{stem}.{number if number < 10 else new_id()}"
    return path


def note_of(path: str) -> str:
    folder, name = os.path.split(path)
    return f"{folder}/{NOTE}{name}"


def remove(path: str) -> None:
    """Whatever there is of a file that was being rejected."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    remove_explanations(path)


def remove_explanations(path: str) -> None:
    # The reason goes last: until then, no other file gets this name.
    for each in (note_of(path), path + REASON):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(each)


def keep_parts(file: Claimed, parts: Iterable[tuple[int, int]], path: str) -> None:
    """Copy the bad jobs of a file, one a line. The copy still tells who dropped them."""
    draft = f"{os.path.dirname(path)}/.draft"  # so that a crash leaves no half of a copy
    with (
        open(file.path, "rb") as original,
        open(create(draft, 0o600, file.dropped_by), "wb") as copy,
    ):
        for start, end in parts:
            original.seek(start)
            block = b"\n"
            while start < end and (block := original.read(min(end - start, 1 << 20))):
                copy.write(block)
                start += len(block)
            if not block.endswith(b"\n"):
                copy.write(b"\n")
        copy.flush()
        os.fsync(copy.fileno())
    os.rename(draft, path)
    sync_folder(os.path.dirname(path))


def is_rejected_file(name: str) -> bool:
    return not name.endswith(REASON) and not name.startswith(".")


def entries_of(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if is_rejected_file(entry.name))


def listing(spool: str) -> list[os.DirEntry[str]]:
    """The rejected files, oldest first."""
    changed_at = {}
    for entry in entries_of(f"{spool}/rejected"):
        try:
            changed_at[entry] = entry.stat(follow_symlinks=False).st_ctime_ns
        except FileNotFoundError:  # it has just been taken in again, or removed
            continue
    return sorted(changed_at, key=changed_at.__getitem__)


def take_in_again(spool: str, name: str) -> str:
    """Returns its name in `incoming/`."""
    path = f"{spool}/rejected/{name}"
    if not is_job_file(os.fsencode(name)) or exists(f"{spool}/incoming/{name}"):
        name = f"{name[:200]}.{new_id()}.json"
    os.rename(path, f"{spool}/incoming/{name}")
    remove_explanations(path)
    return name
