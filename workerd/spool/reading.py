"""One claimed file, read over as many transactions as it takes."""

import copy
import os
from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from workerd.core.catalog import Catalog
from workerd.core.request import Rejection, Request, reject
from workerd.core.split import Piece, Position, Span, Splitter, lone_job
from workerd.spool import journal, rejected
from workerd.spool.bookmarks import Bookmark
from workerd.spool.claims import Claimed
from workerd.spool.journal import Fault
from workerd.spool.ties import Tie

WHOLE_FILE = 1 << 20  # up to this size a file is one transaction, so `after` can look ahead in it
MOST_JOBS = 2048  # of a larger file, in one transaction
_JOBS_FOR_A_QUEUE = 10  # or more, to share what a transaction spends on each queue


class Portion(Struct, gc=False):
    """The part of a file that one transaction is to store."""

    reading: "Reading"
    pieces: list[Piece]
    requests: list[Request | Rejection]
    end: Position | None  # None at the end of the file

    def reject_all(self, reason: str) -> None:
        self.requests = [
            reject(each, reason) if isinstance(each, Request) else each for each in self.requests
        ]

    def spans(self) -> Iterator[Span]:
        for piece in self.pieces:
            yield from map(piece.span, range(len(piece.requests)))


class Reading:
    __slots__ = ("file", "is_large", "mark", "source", "ties")

    def __init__(self, file: Claimed, mark: Bookmark) -> None:
        self.file = file
        self.mark = mark
        self.source = rejected.shown(file.name)
        self.is_large = file.size > WHOLE_FILE
        self.ties: set[Tie] | None = None  # of its next portion, if that has had to wait

    @property
    def offset(self) -> int:
        return self.mark.position.offset if self.mark.position else self.file.size

    def next_portion(self, catalog: Catalog) -> Portion:
        """This changes nothing: until `advance`, the same portion can be read again."""
        file = self.file
        if file.data and not self.offset and (piece := lone_job(file.data)):
            return Portion(self, [piece], piece.requests, None)
        at = copy.copy(self.mark.position)
        splitter = Splitter(partial(_read, file), file.size, catalog.limits.job, at)
        portion = Portion(self, [], [], splitter.at)
        most_jobs = max(MOST_JOBS, _JOBS_FOR_A_QUEUE * len(catalog.queues))
        bad = 0
        while not splitter.done:
            piece = splitter.next_piece()
            portion.pieces.append(piece)
            portion.requests += piece.requests
            if self.is_large:
                size = splitter.at.offset - self.offset
                if len(portion.requests) >= most_jobs or size >= WHOLE_FILE:
                    break
            else:
                bad += list(map(type, piece.requests)).count(Rejection)
                if bad > MOST_JOBS:  # each is slow to explain
                    break
        if splitter.done:
            portion.end = None
        return portion

    def advance(self, portion: Portion, faults: list[Fault]) -> None:
        """The portion is stored, should its transaction commit."""
        mark = self.mark
        mark.position = portion.end
        mark.good += len(portion.requests) - len(faults)
        self.ties = None
        whole_file = mark.position is None and not mark.good and not self.file.start
        if whole_file and not faults and not mark.journal_size:
            faults = [Fault((1, 0, 0), "the file holds no job")]
        if faults or whole_file:
            lines = journal.lines_for(faults, mark.bad, whole_file)
            mark.bad += len(faults)
            mark.journal_size += len(lines)
            mark.unwritten += lines.decode()

    def journal_entry(self) -> journal.Entry:
        lines = self.mark.unwritten.encode()
        return journal.Entry(self.file, self.mark.journal_size - len(lines), lines)

    def on_written(self, entry: journal.Entry) -> None:
        self.mark.unwritten = self.mark.unwritten.encode()[len(entry.lines) :].decode()


def _read(file: Claimed, count: int, offset: int) -> bytes:
    count = min(count, file.size - offset)
    if file.data is not None:
        return file.data[offset : offset + count]
    with open(file.path, "rb", buffering=0) as stream:
        return os.pread(stream.fileno(), count, offset)
