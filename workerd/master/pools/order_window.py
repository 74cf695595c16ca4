"""How far one queue's jobs may get ahead of one that is lined up on a worker.

That job could be stuck behind a slow one. It is soon taken back, but if later jobs have made every
other worker busy by then, it has lost its place for long. So the window starts small, and grows
with the number of jobs that have shown how rare slow ones are.
"""

from collections import deque
from typing import NamedTuple

from workerd.core.attempt import Ticket
from workerd.master.pools.worker import Worker

_SMALLEST = 64
_JOBS_TO_GROW_BY_ONE = 8
_FEW_WORKERS = 8  # it takes more slow jobs to fill a larger pool, so that gets a larger window


class _Line(NamedTuple):
    worker: Worker
    last_seq: int
    sent_before: int

    @property
    def is_waiting(self) -> bool:
        return self.last_seq in self.worker.jobs and self.worker.head.seq != self.last_seq


class OrderWindow:
    def __init__(self) -> None:
        self._sent = 0
        self._lines: deque[_Line] = deque()  # oldest first

    def room(self, workers: int) -> int:
        """How many more jobs may be sent."""
        while self._lines and not self._lines[0].is_waiting:
            self._lines.popleft()
        start = self._lines[0].sent_before if self._lines else self._sent
        size = max(_SMALLEST, start // _JOBS_TO_GROW_BY_ONE) * max(workers // _FEW_WORKERS, 1)
        return start + size - self._sent

    def note_sent(self, worker: Worker, tickets: list[Ticket]) -> None:
        # One that may be stuck has seconds to start. Its only line is that of a single lock.
        if len(worker.jobs) > 1 and not (tickets[0].shares or worker.may_be_stuck):
            self._lines.append(_Line(worker, tickets[-1].seq, self._sent))
        self._sent += len(tickets)
