"""Read the front of one lane of the ready queue, a little at a time."""

from collections import deque
from itertools import starmap

from workerd.core.attempt import Ticket
from workerd.store.db.database import Database
from workerd.store.jobs import ready_queue

TICKET_COLUMNS = (
    "seq, id, task, args, attempts, priority, due_at, notes, "
    "coalesce(size + needs_size, size, needs_size), lock_turn, parent"
)
_TICKETS = f"SELECT {TICKET_COLUMNS} FROM jobs WHERE seq IN ?"


def read_tickets(db: Database, seqs: list[int]) -> list[Ticket]:
    by_seq = {ticket.seq: ticket for ticket in starmap(Ticket, db.rows(_TICKETS, seqs))}
    return list(map(by_seq.__getitem__, seqs))


class Lane:
    def __init__(self, db: Database, queue: str, name: str) -> None:
        self._db = db
        self.queue = queue
        self.name = name
        self.tickets: deque[Ticket] = deque()  # whatever is popped from here leaves the lane
        self._bundles: dict[int, list[int]] = {}  # by turn
        self._unread: deque[int] = deque()
        self._at_end = False

    def read(self, count: int) -> bool:
        """If `tickets` is empty, put up to `count` into it. Returns whether it has any."""
        if self.tickets:
            return True
        while len(self._unread) < count and not self._at_end:
            wanted = max(4, 4 * len(self._bundles), count // 4)
            found = ready_queue.head(self._db, self.queue, self.name, wanted)
            self._at_end = len(found) < wanted
            for turn, text in found[len(self._bundles) :]:
                self._bundles[turn] = ready_queue.decode_seqs(text)
                self._unread += self._bundles[turn]
        seqs = [self._unread.popleft() for _ in range(min(count, len(self._unread)))]
        if seqs:
            self.tickets += read_tickets(self._db, seqs)
        return bool(seqs)

    def remainders(self) -> dict[int, list[int]]:
        """By turn, what is left of each bundle that jobs were taken from."""
        taken = sum(map(len, self._bundles.values())) - len(self._unread) - len(self.tickets)
        left = {}
        for turn, seqs in self._bundles.items():
            if taken <= 0:
                break
            left[turn] = seqs[taken:]
            taken -= len(seqs)
        return left
