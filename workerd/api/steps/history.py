"""The steps that a job's earlier attempts have stored, as far as this process has read them."""

from __future__ import annotations

from _thread import allocate_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from workerd.core.steps import Key, Row, State

    Ending = tuple[State, str]  # with the value, as JSON

_WORTH_KEEPING = 32  # rows
_MOST_KEPT = 16 << 20  # bytes
_BYTES_A_ROW = 300


class History:
    def __init__(self) -> None:
        self.endings: dict[Key, Ending] = {}
        self.last: Row | None = None
        self.rows = 0
        self.size = 0  # of their values

    def add(self, rows: list[Row]) -> None:
        for _, kind, name, count, state, value, _ in rows:
            if state == "reopened":
                self.endings.pop((kind, name, count), None)
            else:
                self.endings[kind, name, count] = (state, value)
            self.size += len(value)
        self.rows += len(rows)
        if rows:
            self.last = rows[-1]

    @property
    def memory(self) -> int:
        return self.size + self.rows * _BYTES_A_ROW


class HistoryCache:
    """The long histories of the jobs that last ended a turn here.

    Without it, a job that often waits would have the store read all of its steps each time.
    """

    def __init__(self) -> None:
        self._by_seq: dict[int, tuple[History, int]] = {}  # with its memory; the oldest first
        self._memory = 0
        self._lock = allocate_lock()

    def take(self, seq: int) -> History:
        with self._lock:
            history, memory = self._by_seq.pop(seq, (History(), 0))
            self._memory -= memory
        return history

    def keep(self, seq: int, history: History) -> None:
        with self._lock:
            if history.rows < _WORTH_KEEPING or seq in self._by_seq:
                return
            self._memory += history.memory
            while self._by_seq and self._memory > _MOST_KEPT:
                oldest = next(iter(self._by_seq))
                _, memory = self._by_seq.pop(oldest)
                self._memory -= memory
            self._by_seq[seq] = (history, history.memory)
