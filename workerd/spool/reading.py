"""One claimed file, read over as many transactions as it takes."""

import os
from collections.abc import Iterator
from functools import partial

import msgspec
from msgspec import Struct

from workerd.core.split import Piece, Position, Span, Splitter, lone_job
from workerd.linux.files import sync_folder
from workerd.spool import rejected
from workerd.spool.pickup import Claimed

_Fault = tuple[Span, str]


class Bookmark(Struct, gc=False):
    """Stored with each commit: every file claimed before `serial` is done, and this much of it."""

    serial: int = 0
    position: Position | None = None  # None once it is done
    good: int = 0
    journal_size: int = 0


class Reading:
    """Bad jobs are noted in a journal beside the file, so that a crash forgets none."""

    __slots__ = ("_largest_job", "_splitter", "file", "mark", "source")

    def __init__(self, file: Claimed, largest_job: int, mark: Bookmark | None = None) -> None:
        self.file = file
        self.source = rejected.shown(file.name)
        self.mark = mark or Bookmark(file.serial, Position())
        self._largest_job = largest_job
        self._splitter: Splitter | None = None

    @property
    def offset(self) -> int:
        return self.mark.position.offset if self.mark.position else self.file.size

    def next_piece(self) -> Piece:
        file, mark = self.file, self.mark
        if self._splitter is None:
            if file.data and (piece := lone_job(file.data)):
                mark.position = None
                return piece
            self._splitter = Splitter(
                partial(_read, file), file.size, self._largest_job, mark.position
            )
        piece = self._splitter.next_piece()
        if self._splitter.done:
            mark.position = None
        return piece

    def note(self, faults: list[_Fault]) -> None:
        """A null line closes the journal of a file that has no good job."""
        whole = self.mark.position is None and not self.mark.good
        lines = msgspec.json.Encoder().encode_lines([*faults, *[None] * whole])
        with open(journal_of(self.file), "ab") as journal:
            journal.write(lines)
            journal.flush()
            os.fsync(journal.fileno())
        sync_folder(os.path.dirname(self.file.path))
        self.mark.journal_size += len(lines)


def _read(file: Claimed, count: int, offset: int) -> bytes:
    if file.data is not None:
        return file.data[offset : offset + count]
    with open(file.path, "rb", buffering=0) as stream:
        return os.pread(stream.fileno(), count, offset)


def journal_of(file: Claimed) -> bytes:
    return b"%s/%016x.faults" % (os.path.dirname(file.path), file.serial)


def reject(spool: str, file: Claimed) -> str:
    """Move a file's bad jobs to `rejected/`, once its good ones are stored. Returns a reason."""

    def journal() -> Iterator[_Fault | None]:
        with open(journal_of(file), "rb") as lines:
            yield from map(msgspec.json.Decoder(_Fault | None).decode, lines)

    def reasons() -> Iterator[str]:
        name = rejected.shown(file.name)
        return (f"{name}:{span[0]}: {reason}" for span, reason in filter(None, journal()))

    first = next(reasons())
    path = rejected.explain(spool, file.name, reasons())
    try:
        if None in journal():
            os.rename(file.path, path)
        else:
            rejected.keep_parts(file.path, (span[1:] for span, _ in filter(None, journal())), path)
            os.unlink(file.path)
    except OSError:  # it is tried again, under the same name
        for partial_result in (path, path + rejected.REASON):
            if os.path.lexists(partial_result):
                os.unlink(partial_result)
        raise
    os.unlink(journal_of(file))
    return first
