"""Read the front of one lane of the ready queue, a little at a time."""

from collections import deque
from itertools import chain, islice, starmap

from workerd.core.attempt import Ticket
from workerd.store.db.database import Database, Row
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
        if not self.tickets:
            self.read_together(self._db, [self], count)
        return bool(self.tickets)

    @staticmethod
    def read_together(db: Database, lanes: "list[Lane]", count: int) -> None:
        """Add up to `count` tickets to each, in as few queries as one lane would take."""
        while short := [each for each in lanes if len(each._unread) < count and not each._at_end]:
            wanted = max(4, count // 4, *[4 * len(lane._bundles) for lane in short])
            fronts = ready_queue.fronts(db, [(lane.queue, lane.name, wanted) for lane in short])
            for lane, bundles in zip(short, fronts, strict=True):
                lane._add_bundles(bundles, wanted)
        seqs = [lane._next_seqs(count) for lane in lanes]
        if any(seqs):
            tickets = iter(read_tickets(db, list(chain.from_iterable(seqs))))
            for lane, its_seqs in zip(lanes, seqs, strict=True):
                lane.tickets += islice(tickets, len(its_seqs))

    def _add_bundles(self, front: list[Row], wanted: int) -> None:
        self._at_end = len(front) < wanted
        for turn, text in front[len(self._bundles) :]:
            self._bundles[turn] = ready_queue.decode_seqs(text)
            self._unread += self._bundles[turn]

    def _next_seqs(self, count: int) -> list[int]:
        return [self._unread.popleft() for _ in range(min(count, len(self._unread)))]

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
