"""One claimed file, read over as many transactions as it takes."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial

import msgspec
from msgspec import Struct

from workerd.core.parsing.split import Piece, Position, Span, Splitter, lone_job
from workerd.linux.files import sync_folder, write_all
from workerd.linux.libc import sync_file_system
from workerd.spool import claims, rejected
from workerd.spool.claims import Claimed

Fault = tuple[Span, str]
_JOURNAL = b".faults"
_FEW = 8  # beyond this many journals, one sync of the file system costs less than one each


class Bookmark(Struct, gc=False):
    """Stored with each commit: every file claimed before `serial` is done, and this much of it."""

    serial: int = 0
    position: Position | None = None  # None once it is done
    good: int = 0
    bad: int = 0
    journal_size: int = 0


class Reading:
    """Bad jobs are noted in a journal beside the file, so that a crash forgets none."""

    __slots__ = ("_largest_job", "_splitter", "file", "mark", "source")

    def __init__(self, file: Claimed, largest_job: int, mark: Bookmark | None = None) -> None:
        self.file = file
        self.source = rejected.shown(file.name)
        self.mark = mark or Bookmark(file.serial, Position(file.start))
        self._largest_job = largest_job
        self._splitter: Splitter | None = None

    @property
    def offset(self) -> int:
        return self.mark.position.offset if self.mark.position else self.file.size

    def next_piece(self) -> Piece:
        file, mark = self.file, self.mark
        if self._splitter is None:
            if file.data and not self.offset and (piece := lone_job(file.data)):
                mark.position = None
                return piece
            self._splitter = Splitter(
                partial(_read, file), file.size, self._largest_job, mark.position
            )
        piece = Piece([], []) if self._splitter.done else self._splitter.next_piece()
        if self._splitter.done:
            mark.position = None
        return piece

    def note(self, faults: list[Fault]) -> None:
        """A null line closes the journal of a file that has no good job."""
        mark = self.mark
        whole = mark.position is None and not mark.good and not self.file.start
        explained = max(rejected.MOST_REASONS + 1 - mark.bad, 0)
        entries = [*faults[:explained], *_runs(faults[explained:]), *[None] * whole]
        lines = msgspec.json.Encoder().encode_lines(entries)
        journal = os.open(journal_of(self.file), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            write_all(journal, lines)
        finally:
            os.close(journal)
        mark.bad += len(faults)
        mark.journal_size += len(lines)

    def forget_unstored_faults(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self.mark.journal_size:
                os.truncate(journal_of(self.file), self.mark.journal_size)
            else:
                os.unlink(journal_of(self.file))


def _runs(faults: list[Fault]) -> list[Fault]:
    """Neighbours as one, with no reason, so that a journal cannot dwarf its file."""
    runs: list[Fault] = []
    for (line, start, end), _ in faults:
        if runs and start - runs[-1][0][2] <= 2:  # a line end, and never a good job
            line, start, _ = runs.pop()[0]
        runs.append(((line, start, end), ""))
    return runs


def _read(file: Claimed, count: int, offset: int) -> bytes:
    count = min(count, file.size - offset)
    if file.data is not None:
        return file.data[offset : offset + count]
    with open(file.path, "rb", buffering=0) as stream:
        return os.pread(stream.fileno(), count, offset)


def journal_of(file: Claimed) -> bytes:
    return b"%s/%016x%s" % (os.path.dirname(file.path), file.serial, _JOURNAL)


def sync_journals(files: list[Claimed]) -> None:
    folder = os.path.dirname(files[0].path)
    if len(files) > _FEW:
        sync_file_system(os.fsdecode(folder))
    else:
        for path in (*map(journal_of, files), folder):
            sync_folder(path)


def remove_stray_journals(folder: bytes, files: list[Claimed]) -> None:
    """A crash can come between the removal of a file and that of its journal."""
    serials = {b"%016x" % file.serial for file in files}
    for name in os.listdir(folder):
        if name[16:] == _JOURNAL and name[:16] not in serials:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(folder + name)


def reject(spool: str, file: Claimed) -> str:
    """Move a file's bad jobs to `rejected/`, once its good ones are stored. Returns a reason."""

    def journal() -> Iterator[Fault | None]:
        with open(journal_of(file), "rb") as lines:
            yield from map(msgspec.json.Decoder(Fault | None).decode, lines)

    def reasons() -> Iterator[str]:
        name = rejected.shown(file.name)
        return (f"{name}:{span[0]}: {reason}" for span, reason in filter(None, journal()))

    first = next(reasons(), "")
    path = rejected.explain(spool, file.name, reasons())
    try:
        if None in journal():
            os.rename(file.path, path)
        else:
            rejected.keep_parts(file, (span[1:] for span, _ in filter(None, journal())), path)
            claims.retire([file])
    except OSError:  # it is tried again, under the same name
        for partial_result in (path, path + rejected.REASON):
            if os.path.lexists(partial_result):
                os.unlink(partial_result)
        raise
    with contextlib.suppress(FileNotFoundError):
        os.unlink(journal_of(file))
    return first
