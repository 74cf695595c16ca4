"""How far the claimed files are stored. This commits with their jobs, so each is stored once."""

import msgspec
from msgspec import Struct

from workerd.core.request import Rejection
from workerd.core.split import Position
from workerd.spool.claims import Claimed

_LARGE_IN_FORMAT_1 = 32 << 20


class Bookmark(Struct, gc=False, omit_defaults=True):
    """Of one file."""

    serial: int = 0
    position: Position | None = None  # None once all of it is stored
    good: int = 0
    bad: int = 0
    journal_size: int = 0
    unwritten: str = ""  # the end of its journal, which may not be on disk yet


class Answer(Struct):
    """A rejection that its sender waits to hear of."""

    rejection: Rejection
    source: str
    reader: int | None
    at: float


class Bookmarks(Struct, omit_defaults=True):
    """Every file up to the serial `last` is done with, except those in `unfinished`."""

    last: int = 0
    unfinished: list[Bookmark] = []
    answers: list[Answer] = []  # which may not be in replies/ yet


_decode = msgspec.json.Decoder(Bookmarks | tuple[Bookmark, Bookmark]).decode


def encode(bookmarks: Bookmarks) -> str:
    return msgspec.json.encode(bookmarks).decode()


def decode(text: str, files: list[Claimed]) -> Bookmarks:
    """`files` are the claims that are left over."""
    stored = _decode(text or "{}")
    return stored if isinstance(stored, Bookmarks) else _from_format_1(*stored, files)


def at_start(file: Claimed) -> Bookmark:
    return Bookmark(file.serial, Position(file.start))


def _from_format_1(small: Bookmark, large: Bookmark, files: list[Claimed]) -> Bookmarks:
    """Small files and large ones were each stored in order, under one bookmark."""
    bookmarks = Bookmarks(max(small.serial, large.serial))
    for file in files:
        mark = large if file.size > _LARGE_IN_FORMAT_1 else small
        if file.serial == mark.serial and mark.position:
            bookmarks.unfinished.append(mark)
        elif mark.serial < file.serial <= bookmarks.last:
            bookmarks.unfinished.append(at_start(file))
    return bookmarks
