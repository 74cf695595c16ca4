"""Choose the jobs that a pool runs next: fair between queues, and within every limit."""

import math
from collections import deque
from itertools import starmap

from msgspec import Struct
from msgspec.json import encode

from workerd.core.attempt import Ticket
from workerd.core.catalog import CALLBACK_QUEUE, CALLBACK_TASK, Queue
from workerd.core.demand import SECONDS_PER_BYTE, Demand, after_starts, starts_allowed
from workerd.core.events import WARNING
from workerd.core.job import Error, State, has_expired
from workerd.store.db import results, rows
from workerd.store.jobs import outcomes, ready_queue
from workerd.store.jobs.transaction import Transaction

MOST_JOBS = 8192  # of one claim, which bounds the length of a transaction
_SHARES = 8  # with many queues, a claim serves this many and the next claim the next ones
_TICKET_COLUMNS = "seq, id, task, args, attempts, priority, due_at, notes, size, lock_turn, parent"


class Claim(Struct):
    tickets: list[Ticket] = []
    waiting: int = 0  # jobs left behind for want of a worker
    starved: bool = False  # ... one of them because every worker is full of async jobs
    outranked: bool = False  # ... or ahead of which the pool has lined up less urgent ones
    paced: bool = False  # a queue's slots or rate hold jobs back, and it has started one
    again_at: float = math.inf  # when to look again, for a rate


class _Front:
    """Reads the front of one lane, a little at a time."""

    def __init__(self, tx: Transaction, queue: str, lane: str) -> None:
        self._tx, self.queue, self.lane = tx, queue, lane
        self.tickets: deque[Ticket] = deque()
        self.batch = 1
        self._bundles: dict[int, list[int]] = {}
        self._unread: deque[int] = deque()
        self._at_end = False

    def read(self) -> bool:
        """Make sure that `tickets` has some, unless the lane is empty."""
        while not self.tickets:
            while len(self._unread) < self.batch and not self._at_end:
                wanted = max(2, 4 * len(self._bundles))
                found = ready_queue.head(self._tx.db, self.queue, self.lane, wanted)
                self._at_end = len(found) < wanted
                for turn, text in found[len(self._bundles) :]:
                    self._bundles[turn] = ready_queue.decode_seqs(text)
                    self._unread += self._bundles[turn]
            if not self._unread:
                return False
            seqs = [self._unread.popleft() for _ in range(min(self.batch, len(self._unread)))]
            stored = self._tx.db.rows(f"SELECT {_TICKET_COLUMNS} FROM jobs WHERE seq IN ?", seqs)
            by_seq = {ticket.seq: ticket for ticket in starmap(Ticket, stored)}
            self.tickets += map(by_seq.__getitem__, seqs)
        return True

    def close(self) -> None:
        """Remove from the line whatever was popped from `tickets`."""
        taken = sum(map(len, self._bundles.values())) - len(self._unread) - len(self.tickets)
        left = {}
        for turn, seqs in self._bundles.items():
            if taken <= 0:
                break
            left[turn] = seqs[taken:]
            taken -= len(seqs)
        ready_queue.rewrite(self._tx.db, left)


class Claimer:
    def __init__(self) -> None:
        self._served: dict[tuple[str, str], int] = {}  # the token of each lane's last claim

    def claim(self, tx: Transaction, demand: Demand) -> Claim:
        tx.flush()
        round_ = _Round(tx, demand)
        fronts = round_.open_fronts()
        if not fronts:
            return round_.result
        # The queue that occupies the fewest workers goes first, then the one served longest ago.
        held = tx.host.held
        fronts.sort(
            key=lambda front: (
                len(held.get(front.queue, ())) if demand.budget <= demand.horizon * _SHARES else 0,
                self._served.get((front.queue, front.lane), 0),
            )
        )
        active = fronts
        while active:
            share = round_.budget / min(len(active), _SHARES)
            active = [front for front in active if round_.take(front, share)]
        for front in fronts:
            front.close()
        self._served |= dict.fromkeys(round_.served, round_.token)
        return round_.close()


class _Round:
    """The state of one claim."""

    def __init__(self, tx: Transaction, demand: Demand) -> None:
        self._tx, self._demand = tx, demand
        self.result = Claim()
        self.budget = demand.budget
        self.token = 0
        self.served: set[tuple[str, str]] = set()
        self._seats = dict(demand.seats)
        self._room: dict[str, int] = {}  # by queue: jobs that its limits let start
        self._limited: set[str] = set()
        self._rated: dict[str, tuple[float, float, int]] = {}  # next start, rate, room before
        self._foreign: list[Ticket] = []
        host, self._tasks = tx.catalog.host, tx.catalog.tasks
        if tx.db.shared:
            self._tasks = {n: t for n, t in self._tasks.items() if not t.hosts or host in t.hosts}

    def open_fronts(self) -> list[_Front]:
        tx, fronts = self._tx, []
        served = tx.catalog.pool.queues if tx.db.shared else None
        for name, queued, paused, next_start in tx.db.rows(
            "SELECT queue, jobs, paused, next_start FROM counts LEFT JOIN queues ON name = queue "
            "WHERE state = 'queued' AND jobs > 0"
        ):
            if paused or (served and name not in served and name != CALLBACK_QUEUE):
                continue
            queue = tx.catalog.queues.get(name) or Queue()
            in_use = tx.hosts.in_use(name)
            room = waiting = queued - tx.hosts.lined_up(name)
            if queue.slots:
                room = min(room, queue.slots - in_use)
            if queue.rate and room > 0:
                room = min(room, starts_allowed(next_start or 0.0, tx.now, queue.rate))
                self._rated[name] = (next_start or 0.0, queue.rate, room)
                if not room:
                    self.result.again_at = min(self.result.again_at, next_start)
            if room < waiting:
                self._limited.add(name)
            if room > 0:
                self._room[name] = room
                lanes = ready_queue.lanes(tx.db, name) if tx.db.shared else [""]
                own = ("", f"@{tx.catalog.host}")
                fronts += [_Front(tx, name, n) for n in lanes if n in own or n in self._tasks]
        return fronts

    def take(self, front: _Front, share: float) -> bool:
        """Take about `share` seconds of work. Returns whether to come back for more."""
        demand, queue, result = self._demand, front.queue, self.result
        no_room = self.budget <= 0 and not self._seats.keys() - {CALLBACK_TASK}
        if no_room and queue != CALLBACK_QUEUE and queue not in demand.floors:
            result.waiting += self._room[queue]
            return False
        costs, horizon, tasks, taken = demand.costs, demand.horizon, self._tasks, result.tickets
        held = self._tx.host.held.setdefault(queue, {})
        tickets, before = front.tickets, len(taken)
        room = min(self._room[queue], MOST_JOBS - before - len(self._foreign))
        budget, stop_at = self.budget, self.budget - share
        token = self.token = self.token or self._tx.numbers(1)
        name, task, cost, more = "", None, horizon, False
        if share > 0 and front.batch == 1 and costs:
            front.batch = min(16, room)
        while room > 0:
            if not tickets:
                if name:
                    wanted = self._seats.get(name, 0) + int((budget - stop_at) / cost) + 1
                    front.batch = max(1, min(wanted, room))
                if not front.read():
                    break
            ticket = tickets[0]
            if ticket.task != name:
                name, task = ticket.task, tasks.get(ticket.task)
                # A job that may never start twice is not lined up behind another.
                cost = costs.get(name, horizon) if task and task.on_crash == "rerun" else horizon
            if task is None:
                ticket.queue = queue
                self._foreign.append(tickets.popleft())
                front.batch, name, room = min(front.batch * 2, 1024), "", room - 1
                continue
            if len(taken) == before and ticket.priority > demand.floors.get(queue, math.inf):
                result.outranked = True
                break
            if task.concurrency > 1 and not _is_suspect(ticket):
                if not self._seats.get(name):
                    if budget <= 0 or name == CALLBACK_TASK:
                        result.starved |= name not in self._seats
                        result.waiting += -(-room // task.concurrency) * (name != CALLBACK_TASK)
                        break
                    self._seats[name], budget = task.concurrency, budget - horizon
                self._seats[name] -= 1
                ticket.shares, ticket.cost = True, horizon
            elif budget <= 0:
                result.waiting += room
                result.starved = True
                break
            elif budget <= stop_at and len(taken) > before:
                more = True
                break
            else:
                ticket.cost = cost + ticket.size * SECONDS_PER_BYTE if ticket.size else cost
                budget -= ticket.cost if ticket.cost < horizon else horizon
            ticket.queue, ticket.token, held[ticket.seq] = queue, token, token
            taken.append(tickets.popleft())
            room -= 1
        self.budget = budget
        self._room[queue] -= len(taken) - before
        if len(taken) > before:
            self.served.add((queue, front.lane))
            result.paced |= queue in self._limited
        if len(taken) + len(self._foreign) >= MOST_JOBS:
            result.again_at = self._tx.now
        return more

    def close(self) -> Claim:
        tx, result = self._tx, self.result
        for name, (next_start, rate, room) in self._rated.items():
            if starts := room - self._room.get(name, 0):
                next_start = after_starts(next_start, tx.now, rate, starts)
                result.again_at = min(result.again_at, next_start)
                upsert = "ON CONFLICT (name) DO UPDATE SET next_start = excluded.next_start"
                tx.db.insert("queues", ("name", "next_start"), [(name, next_start)], None, upsert)
                last = next(ticket for ticket in reversed(result.tickets) if ticket.queue == name)
                last.next_start = next_start
        if self._foreign:
            _set_aside(tx, self._foreign)
            result.again_at = tx.now
        special = [t for t in result.tickets if t.notes or t.size or t.attempts]
        if special and (late := _complete(tx, special)):
            # No timer has ended these yet: they have only just come back, or there are many.
            outcomes.release(tx, late.values())
            result.tickets = [ticket for ticket in result.tickets if ticket.seq not in late]
            result.again_at = tx.now
        return result


def _is_suspect(ticket: Ticket) -> bool:
    return bool(ticket.notes and rows.decode_notes(ticket.notes).solo)


def _set_aside(tx: Transaction, tickets: list[Ticket]) -> None:
    """Deal with jobs whose task this host lacks: leave them to others, if there can be others."""
    jobs = tx.load(ticket.seq for ticket in tickets)
    if tx.db.shared:
        free = [job for job in jobs if not (job.notes and job.notes.only_on)]
        ready_queue.join(tx.db, free, tx.numbers, {job.task: job.task for job in free}, front=False)
        jobs = [job for job in jobs if job.notes and job.notes.only_on]
    for job in jobs:
        cause = f'the task "{job.task}" is no longer in the catalog; put it back, then retry'
        tx.end(job, State.FAILED, Error("rejected", cause))
        tx.note(WARNING, "job failed", job, error=cause)


def _complete(tx: Transaction, tickets: list[Ticket]) -> dict[int, Ticket]:
    """Add what the few jobs that have more need in order to run. Returns those past expiry."""
    late = {}
    large = [ticket.seq for ticket in tickets if ticket.size]
    payloads = rows.payloads_of(tx.db, large) if large else {}
    resumed = [ticket.seq for ticket in tickets if ticket.attempts]
    query = "SELECT seq, saved FROM jobs WHERE seq IN ?"
    saved = dict(tx.db.rows(query, resumed)) if resumed else {}
    for ticket in tickets:
        ticket.args = payloads.get(ticket.seq, ticket.args)
        context: dict[str, object] = {}
        if saved.get(ticket.seq):
            context["saved"] = saved[ticket.seq]
        if ticket.notes and ticket.notes != "{}":
            notes = rows.decode_notes(ticket.notes)
            if has_expired(notes, tx.now):
                late[ticket.seq] = ticket
            if notes.meta:
                context["meta"] = encode(notes.meta).decode()
            if notes.scheduled_for:
                context["due_at"] = notes.scheduled_for
            if notes.after:
                context["results"] = results.by_id(tx.db, notes.after)
        ticket.context = context or None
    return late
