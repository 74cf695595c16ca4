"""Hand one pool's held jobs to its workers.

Short jobs are lined up on a worker a few milliseconds' worth at a time, so that it never waits for
the master, and so that little has to be taken back. The rest wait here, where order, fairness and
limits are still open.
"""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from enum import Enum, auto

from workerd.core.attempt import Ticket
from workerd.core.pools import Runner
from workerd.master.pools.held import HeldJobs, QueueLimits
from workerd.master.pools.order_window import OrderWindow
from workerd.master.pools.pool import PLAIN, Pool
from workerd.master.pools.worker import Role, Worker
from workerd.master.pools.worker_state import WorkerState
from workerd.scheduling.demand import HORIZON, LINE

_LINE_WEIGHT = LINE / HORIZON


class _Result(Enum):
    SENT = auto()
    BLOCKED = auto()  # these jobs must wait; others may go
    POOL_FULL = auto()  # all must wait, so that a busy worker makes way for an idle one


class Feeder:
    def __init__(
        self,
        pool: Pool,
        limits: Mapping[str, QueueLimits],
        on_sent: Callable[[Worker], None],
    ) -> None:
        self.pool = pool
        self._limits = limits  # by queue
        self._on_sent = on_sent
        self._given: dict[Worker, None] = {}  # jobs of many queues go in one message
        self._idle: defaultdict[Role, dict[Worker, None]] = defaultdict(dict)
        self._nearly_done: defaultdict[Role, dict[Worker, None]] = defaultdict(dict)
        self._loads: dict[Worker, float] = {}  # of each busy one: the weight of its line
        self._filled_by: dict[Worker, str] = {}  # of each that has enough: the queue
        self._occupied: Counter[str] = Counter()  # by queue, how many of those
        self._windows: defaultdict[str, OrderWindow] = defaultdict(OrderWindow)  # by queue
        self.again_at = math.inf  # when a rate lets the next job go

    def review(self, worker: Worker, change: float = 0.0) -> None:
        """Call after every change to a worker's state, or to the weight of its jobs."""
        if worker.role.runner is Runner.ASYNC:
            return
        load = self._loads.pop(worker, 0.0) + change
        self._idle[worker.role].pop(worker, None)
        self._nearly_done[worker.role].pop(worker, None)
        if queue := self._filled_by.pop(worker, None):
            self._occupied[queue] -= 1
        if worker.state is not WorkerState.SERVING:
            return
        if not worker.jobs:
            self._idle[worker.role][worker] = None
            return
        self._loads[worker] = load
        head = worker.head.weight
        if head < _LINE_WEIGHT and load - head < _LINE_WEIGHT / 2 and not worker.may_be_stuck:
            self._nearly_done[worker.role][worker] = None
        else:
            queue = self._filled_by[worker] = next(reversed(worker.jobs.values())).queue
            self._occupied[queue] += 1

    def feed(self, waiting: list[HeldJobs], clock_offset: float) -> None:
        """The queue that occupies the fewest workers goes first, then the one fed longest ago.

        Those that have had nothing since the host began to hold them go in the order of `waiting`.
        """
        self.again_at = math.inf
        order = [(self._rank(held), number) for number, held in enumerate(waiting)]
        heapq.heapify(order)
        is_full = False
        while order:
            _, number = heapq.heappop(order)
            held = waiting[number]
            if is_full and not held.unsent[0].shares:
                continue
            result = self._hand_out(held, clock_offset)
            if result is _Result.POOL_FULL:
                is_full = True
            elif result is _Result.SENT and held.unsent:
                heapq.heappush(order, (self._rank(held), number))
        given, self._given = self._given, {}
        for worker in given:
            worker.send()
        for worker in given:
            self._on_sent(worker)

    def _rank(self, held: HeldJobs) -> tuple[int, float]:
        return self._occupied.get(held.queue, 0), held.fed_at

    def _hand_out(self, held: HeldJobs, clock_offset: float) -> _Result:
        now = time.monotonic()
        limits = self._limits.get(held.queue)
        most = self._allowed_by_rate(held, limits, now, clock_offset)
        if not most:
            return _Result.BLOCKED
        free_slots = limits.free_slots() if limits else math.inf
        if free_slots < 0:  # `slots` was lowered
            return _Result.BLOCKED
        role = self._role_of(held.unsent[0])
        if role.runner is Runner.ASYNC:
            worker, tickets = self._for_an_event_loop(held, role, int(min(most, free_slots)))
        elif self._windows[held.queue].room(self.pool.size) <= 0:
            return _Result.BLOCKED
        else:
            with_a_slot = limits.workers if limits and free_slots < 1 else None
            worker = self._choose_worker(role, with_a_slot)
            if with_a_slot is None and not self._idle[role]:
                wanted = held.unsent[0].weight * most
                self.pool.grow(role, math.ceil(min(wanted, free_slots)))
            if worker is None and with_a_slot is None and (self._idle[role] or self._is_busy):
                return _Result.POOL_FULL
            tickets = self._for_a_line(held, worker, most, free_slots) if worker else []
        if not (worker and tickets):
            return _Result.BLOCKED
        if limits:
            limits.workers.add(worker)
        if limits and limits.granted.rate:
            for ticket in tickets:
                if ticket.next_start:  # else it was claimed before its queue had a rate
                    limits.window.sent(ticket.seq)
        held.note_fed(now)
        worker.add(tickets)
        self._windows[held.queue].note_sent(worker, tickets)
        self._given[worker] = None
        self.review(worker, sum([ticket.weight for ticket in tickets]))
        return _Result.SENT

    @property
    def _is_busy(self) -> bool:
        return len(self._filled_by) >= self.pool.size and not any(self._nearly_done.values())

    def _role_of(self, ticket: Ticket) -> Role:
        role = self.pool.roles[ticket.task]
        return PLAIN if role.runner is Runner.ASYNC and not ticket.shares else role

    def _allowed_by_rate(
        self, held: HeldJobs, limits: QueueLimits | None, now: float, clock_offset: float
    ) -> int:
        if not (limits and limits.granted.rate):
            return len(held.unsent)
        room = limits.window.room(now, limits.granted.rate)
        if room <= 0:
            self.again_at = min(self.again_at, limits.window.opens_at)
            return 0
        due = 0
        for ticket in held.unsent:
            if ticket.not_before > now + clock_offset:
                self.again_at = min(self.again_at, ticket.not_before - clock_offset)
                break
            due += 1
        return min(due, room)

    def _choose_worker(self, role: Role, among: set[Worker] | None) -> Worker | None:
        while True:
            if among is None and self._idle[role] and len(self._loads) < self.pool.size:
                worker = next(reversed(self._idle[role]))  # so that spare ones stay idle, and leave
            else:
                busy = [each for each in self._nearly_done[role] if among is None or each in among]
                if not busy:
                    return None
                worker = min(busy, key=self._loads.__getitem__)
            if worker.state is WorkerState.SERVING:
                return worker
            self.review(worker)  # it has retired in this very turn of the loop

    def _for_a_line(
        self, held: HeldJobs, worker: Worker, most: int, free_slots: float
    ) -> list[Ticket]:
        """A share of what waits, so that idle workers get theirs."""
        role, unsent = worker.role, held.unsent
        sharers = max(min(len(self._idle[role]), free_slots), 1)
        to_share = min(len(unsent), self._windows[held.queue].room(self.pool.size))
        most = 1 if worker.may_be_stuck else min(most, math.ceil(to_share / sharers))
        tickets = [unsent.popleft()]
        task = tickets[0].task
        room = _LINE_WEIGHT - self._loads.get(worker, 0.0) - tickets[0].weight
        while len(tickets) < most and unsent[0].weight <= room:
            if unsent[0].task != task:
                task = unsent[0].task
                if self._role_of(unsent[0]) != role:
                    break
            room -= unsent[0].weight
            tickets.append(unsent.popleft())
        while unsent and unsent[0].follows == tickets[-1].seq:  # no other worker would run it
            tickets.append(unsent.popleft())
        return tickets

    def _for_an_event_loop(
        self, held: HeldJobs, role: Role, most: int
    ) -> tuple[Worker | None, list[Ticket]]:
        """The oldest worker is filled first, so that the others can go idle."""
        if most < 1:
            return None, []
        task = held.unsent[0].task
        concurrency = self.pool.concurrency_of(task)
        for worker in self.pool.workers:
            if worker.role == role and worker.state is WorkerState.SERVING:
                running = worker.count_jobs(task)
                if running < concurrency:
                    count = min(most, concurrency - running)
                    return worker, [held.unsent.popleft() for _ in range(count)]
        self.pool.grow(role, math.ceil(most / concurrency))
        return None, []
