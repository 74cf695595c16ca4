"""A claimed file's bad jobs are noted in a journal beside it, so that a crash forgets none.

Each line is a fault. A null line closes the journal of a file that has no good job.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from workerd.core.request import MissingName
from workerd.core.split import Span
from workerd.linux.files import exists, publish, sync_folder, write_all
from workerd.linux.libc import sync_file_system
from workerd.spool import claims, missing_names, rejected
from workerd.spool.claims import Claimed

_ENDING = b".faults"
_FEW = 8  # beyond this many journals, one sync of the file system costs less than one each


class Fault(Struct, array_like=True, gc=False):
    span: Span
    reason: str
    missing: MissingName | None = None  # if the job is to run once the catalog has this name


class Entry(NamedTuple):
    """Lines for a file's journal, and where they go."""

    file: Claimed
    offset: int
    lines: bytes


_decode = msgspec.json.Decoder(Fault | None).decode


def path_of(file: Claimed) -> bytes:
    return b"%s/%016x%s" % (os.path.dirname(file.path), file.serial, _ENDING)


def lines_for(faults: list[Fault], noted_before: int, whole_file: bool) -> bytes:
    explained = max(rejected.MOST_REASONS + 1 - noted_before, 0)
    lines: list[Fault | None] = [*faults[:explained], *_runs(faults[explained:])]
    if whole_file:
        lines.append(None)
    return msgspec.json.Encoder().encode_lines(lines)


def _runs(faults: list[Fault]) -> list[Fault]:
    """Neighbours as one, with no reason, so that a journal cannot dwarf its file."""
    runs: list[Fault] = []
    for fault in faults:
        line, start, end = fault.span
        # Two bytes can hold a line end, and never a good job.
        if runs and start - runs[-1].span[2] <= 2 and runs[-1].missing == fault.missing:
            line, start, _ = runs.pop().span
        runs.append(Fault((line, start, end), "", fault.missing))
    return runs


def write(entries: list[Entry]) -> None:
    """It is safe to write an entry again."""
    entries = [entry for entry in entries if exists(entry.file.path)]
    if not entries:
        return
    for file, offset, lines in entries:
        journal = os.open(path_of(file), os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.lseek(journal, offset, os.SEEK_SET)
            write_all(journal, lines)
            if len(entries) <= _FEW:
                os.fsync(journal)
        finally:
            os.close(journal)
    folder = os.path.dirname(entries[0].file.path)
    if len(entries) <= _FEW:
        sync_folder(folder)
    else:
        sync_file_system(os.fsdecode(folder))


def cut_to(file: Claimed, size: int) -> None:
    """Forget faults whose transaction never committed. Format 1 noted them before the commit."""
    with contextlib.suppress(FileNotFoundError):
        if size:
            os.truncate(path_of(file), size)
        else:
            os.unlink(path_of(file))


def remove_strays(folder: bytes, files: list[Claimed]) -> None:
    """A crash can come between the removal of a file and that of its journal."""
    own = set(map(path_of, files))
    for name in os.listdir(folder):
        if name[16:] == _ENDING and folder + name not in own:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(folder + name)


def _read(file: Claimed) -> Iterator[Fault | None]:
    with open(path_of(file), "rb") as lines:
        yield from map(_decode, lines)


def _faults(file: Claimed) -> Iterator[Fault]:
    return filter(None, _read(file))


def reject(spool: str, file: Claimed) -> tuple[str, str]:
    """Move a file's bad jobs to `rejected/`, once its good ones are stored.

    Returns their name there, and the first reason.
    """
    name = rejected.shown(file.name)

    def reasons() -> Iterator[str]:
        return (f"{name}:{fault.span[0]}: {fault.reason}" for fault in _faults(file))

    first = next(reasons(), "")
    path = rejected.explain(spool, file.name, reasons())
    draft = f"{spool}/rejected/.note"
    try:
        note = missing_names.note_for(file, (fault.missing for fault in _faults(file)))
        if note:
            publish(f"{spool}/rejected/.draft", draft, note, sync=False, mode=0o600)
        if None in _read(file):
            os.rename(file.path, path)
        else:
            rejected.keep_parts(file, (fault.span[1:] for fault in _faults(file)), path)
            claims.retire([file])
    except OSError:  # it is tried again, under the same name
        rejected.remove(path)
        raise
    # Only now: a crash before this makes a second copy, and both must not be taken in again.
    if note:
        os.rename(draft, rejected.note_of(path))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path_of(file))
    return os.path.basename(path), first
