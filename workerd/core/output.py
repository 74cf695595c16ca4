"""What a job printed, held to a limit by keeping its head and its tail."""

import re

_GAP = re.compile(rb"\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n")


class Output:
    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self.total = 0

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._tail) - self._half, 0)]

    def kept(self) -> bytes:
        left_out = self.total - len(self._head) - len(self._tail)
        return b"".join((self._head, _gap(left_out), self._tail))


def unseen(kept: bytes, seen: int) -> tuple[bytes, int]:
    """What `kept` has beyond the first `seen` bytes printed, and how many have been printed."""
    gap = _GAP.search(kept, max(len(kept) // 2 - 64, 0), len(kept) // 2 + 64)
    if not gap:
        return kept[seen:], len(kept)
    head = kept[: gap.start()]
    tail = kept[gap.end() :]
    tail_starts = len(head) + int(gap[1])
    missed = tail_starts - max(seen, len(head))
    return head[seen:] + _gap(missed) + tail[max(seen - tail_starts, 0) :], tail_starts + len(tail)


def _gap(size: int) -> bytes:
    return b"\n[... %d bytes left out ...]\n" % size if size > 0 else b""
