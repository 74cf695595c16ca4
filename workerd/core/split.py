"""Cut a job file into requests, a bounded piece at a time.

A file holds one object, an array of them, or objects one after another, usually one a line.
"""

import re
from collections.abc import Callable
from itertools import accumulate

from msgspec import Struct

from workerd.core.parsing.measure import CUT_OFF, Flaw, Kind, measure
from workerd.core.request import LARGE, UNDECODABLE, Rejection, Request, decode, decode_exact
from workerd.core.validate import too_big

WINDOW = 1 << 16
_BLANK = re.compile(rb"(?:\s|\xef\xbb\xbf)*")  # files joined by cat have a BOM in the middle
_ARRAY = re.compile(rb"\[[ \t]*(?:[^\w \t]|$|null)")  # unlike a stray log line: [INFO] ...
_HALF_PAIR = re.compile(rb"\\ud[89ab]..(?!\\ud[c-f])[^\\]", re.IGNORECASE)

Span = tuple[int, int, int]  # line, first byte, end


class Position(Struct, gc=False):
    offset: int = 0
    line: int = 1
    in_array: bool = False


class Piece:
    """Some of a file's jobs. Where each stood is worked out only if somebody asks."""

    __slots__ = ("_lines", "_spans", "_start", "requests")

    def __init__(
        self,
        requests: list[Request | Rejection],
        spans: list[Span],
        lines: list[bytes] | None = None,
        start: tuple[int, int] = (1, 0),
    ) -> None:
        self.requests = requests
        self._spans = spans
        self._lines = lines
        self._start = start

    def span(self, index: int) -> Span:
        if self._lines and not self._spans:
            line, offset = self._start
            edges = list(accumulate((len(text) + 1 for text in self._lines), initial=offset))
            self._spans = [(line + n, edges[n], edges[n + 1]) for n in range(len(self._lines))]
        return self._spans[index]


def lone_job(data: bytes) -> Piece | None:
    """The commonest file needs no splitting: it is one well-formed job."""
    try:
        return Piece([decode_exact(data)], [(1, 0, len(data))])
    except UNDECODABLE:
        return None


class Splitter:
    def __init__(
        self, read: Callable[[int, int], bytes], size: int, limit: int, at: Position | None = None
    ) -> None:
        """`read(count, offset)` gives bytes of the file; `limit` is the largest job."""
        self._read = read
        self._size = size
        self._limit = limit
        self.at = at or Position()

    @classmethod
    def of(cls, data: bytes, limit: int) -> "Splitter":
        return cls(lambda count, offset: data[offset : offset + count], len(data), limit)

    def pieces(self) -> list[Piece]:
        """All that is left."""
        found = []
        while not self.done:
            found.append(self.next_piece())
        return found

    @property
    def done(self) -> bool:
        return self.at.offset >= self._size

    def next_piece(self) -> Piece:
        width = WINDOW
        while True:
            width = min(width, self._size - self.at.offset)
            window = self._read(width, self.at.offset)
            if len(window) < width:  # the file shrank
                self._size = self.at.offset + len(window)
            last = self.at.offset + len(window) >= self._size
            before = self.at.offset
            piece = self._whole_lines(window, last) or self._values(window, last)
            if last or self.at.offset > before:
                return piece
            width = min(width * 4, self._limit + WINDOW)

    def _whole_lines(self, window: bytes, last: bool) -> Piece | None:
        """The usual case, at C speed: every line is a well-formed job."""
        at = self.at
        end = len(window) if last else window.rfind(b"\n") + 1
        if at.in_array or not 0 < end <= LARGE:
            return None
        lines = window[:end].removesuffix(b"\n").split(b"\n")
        try:
            piece = Piece(list(map(decode_exact, lines)), [], lines, (at.line, at.offset))
        except UNDECODABLE:
            return None
        at.offset += end
        at.line += len(lines)
        return piece

    def _values(self, window: bytes, last: bool) -> Piece:
        at = self.at
        base = self.at.offset
        view = memoryview(window)
        requests: list[Request | Rejection] = []
        spans: list[Span] = []

        def advance(to: int) -> None:
            at.line += window.count(b"\n", at.offset - base, to)
            at.offset = base + to

        while True:
            start = _after_blanks(window, at.offset - base)
            advance(start)
            mark = window[start : start + 1]
            if not mark or start > WINDOW:
                break
            if mark == b"," or (mark == b"]" and at.in_array):
                if mark == b"]":
                    at.in_array = False
                advance(start + 1)
                continue
            if not at.in_array and _ARRAY.match(window, start):
                if not last and len(window) - start <= self._limit:
                    break
                # An array that fits is taken whole or not at all.
                if not last or not measure(view[start:])[1]:
                    at.in_array = True
                    advance(start + 1)
                    continue
            length, flaw = measure(view[start:])
            cut_off = not last and start + length >= len(window) - 8
            if cut_off and length < self._limit:
                break
            if not flaw and not cut_off:
                fits = length <= self._limit
                text = view[start : start + length]
                requests.append(decode(text) if fits else Rejection(too_big(self._limit)))
                spans.append((at.line, at.offset, at.offset + length))
                advance(start + length)
                continue
            line = at.line
            head = window[start : start + 4096]
            self._skip_broken(head, to_end=at.in_array or bool(_ARRAY.match(head)))
            own = len(window[start : at.offset - base].rstrip())
            if length >= own and at.offset - base < len(window):  # it ran on into the next job
                length, flaw = own, CUT_OFF
            elif cut_off:
                length, flaw = 0, None
            reason = _explain(window, start, length, flaw) if flaw else too_big(self._limit)
            requests.append(Rejection(reason))
            line += window.count(b"\n", start, start + min(length, own))
            spans.append((line, base + start, at.offset))
            if at.offset - base >= len(window):
                break
        if at.in_array and self.done:
            requests.append(
                Rejection("broken JSON: the array is never closed; jobs may be missing")
            )
            spans.append((at.line, self._size, self._size))
        return Piece(requests, spans)

    def _skip_broken(self, head: bytes, to_end: bool) -> None:
        """Go on at the next line that begins a job, never at one inside the broken job."""
        at = self.at
        at.in_array = False
        if to_end or b"\0" in head[:4]:
            at.offset = self._size
            return
        boundary = re.compile(rb"\n\}\s*\n(?=\{)" if _is_spread(head) else rb"\n(?=\{)")
        width = 512
        while not self.done:
            block = self._read(width, at.offset)
            found = boundary.search(block)
            if found:
                step = found.end()
            elif len(block) < width:
                step = len(block)
            else:
                step = width - 8  # a boundary may lie across two blocks
            at.line += block.count(b"\n", 0, step)
            at.offset = at.offset + step if block else self._size
            if found:
                return
            width = min(width * 8, 1 << 22)


def _is_spread(head: bytes) -> bool:
    """Whether a broken job goes on over more lines, rather than being one line that was cut."""
    first, _, rest = head.partition(b"\n")
    second, whole, _ = rest.lstrip(b"\r\n").partition(b"\n")
    ending = first.rstrip()[-1:]
    second = second.rstrip()
    if ending == b"{":
        return not second.startswith(b"{")
    if ending in (b",", b":") and (whole or len(head) < 4096):
        return measure(memoryview(second)) != (len(second), None)
    return ending == b"["


def _after_blanks(window: bytes, start: int) -> int:
    blanks = _BLANK.match(window, start)
    return blanks.end() if blanks else start


def _explain(window: bytes, start: int, length: int, flaw: Flaw) -> str:
    if b"\0" in window[start : start + 4]:
        return "the text is not UTF-8 (it may be UTF-16); save it as UTF-8"
    if window.startswith(b"```", start):
        return "broken JSON: remove the ``` lines, which are Markdown"
    place = start + length
    near_half_pair = _HALF_PAIR.search(window, max(place - 12, start), place + 1)
    if flaw.kind is Kind.LONE_SURROGATE or near_half_pair:
        return "text holds a lone surrogate, such as half of an emoji; cut text between characters"
    column = place - window.rfind(b"\n", 0, place)
    hint = "JSON needs double quotes around names and text, and has no comments or NaN"
    if flaw.kind is Kind.OTHER_LANGUAGE:
        return f"broken JSON near column {column}: {flaw.description}; {hint}"
    if flaw.kind is Kind.CUT_OFF:
        return f"broken JSON: {flaw.description}"
    return f"broken JSON: {flaw.description}, near column {column}"
