"""Choose the jobs that a host runs next. The rules are in `scheduling/`; this feeds them."""

import heapq
import itertools
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter

from msgspec import Struct

from workerd.core.attempt import ProgressReport, Ticket
from workerd.core.catalog import Queue
from workerd.core.pools import alone
from workerd.scheduling import slots
from workerd.scheduling.demand import (
    LEAST_FOR_A_QUEUE,
    LINE,
    MOST_BYTES,
    ROUNDING,
    Demand,
    Route,
    weight_of,
)
from workerd.scheduling.turns import Turns
from workerd.store.db import rows
from workerd.store.jobs import outcomes, ready_queue, strays, tickets
from workerd.store.jobs.lane import Lane
from workerd.store.jobs.lock_followers import claim_followers
from workerd.store.jobs.open_lanes import NO_LIMITS, AnyLane, OpenLanes, limits_of
from workerd.store.jobs.rate_limits import PlannedStarts
from workerd.store.jobs.tenant_lane import TurnMemory
from workerd.store.jobs.transaction import Transaction

MOST_JOBS = 8192  # of one claim, which bounds the length of a transaction
_MOST_SHARES = 8  # with more queues than this, a claim serves some and the next claim others
_FIRST_READ = 8
# Not the store's numbers, which a failover could take back. The start sets this run apart.
_tokens = itertools.count(1 + int.from_bytes(os.urandom(5)))


class _Line(Struct, gc=False):
    """The lanes of a queue whose jobs must keep their order with each other."""

    queue: str
    routes: dict[str, str]  # by lane; one that has run dry is taken out


class Claim(Struct):
    tickets: list[Ticket] = []
    routes: dict[str, Route] = {}  # of the demand that it answers
    asked_at: float = math.inf  # when that was made
    limits: dict[str, Queue] = {}  # of the queues that the host holds jobs of; `slots` are its own
    sizes: dict[int, int] = {}  # by seq, of the tickets with large arguments
    left_waiting: bool = False  # some job found no room on its workers
    again_at: float = math.inf  # when there is more to take, even if no job ends


class Claimer:
    def __init__(self) -> None:
        self._turns = Turns()
        self._memories: dict[tuple[str, str], TurnMemory] = {}  # by queue and lane
        self._last_size = 0

    def claim(self, tx: Transaction, demand: Demand) -> Claim:
        tx.flush()
        lanes = OpenLanes(tx, self._memories)
        self._memories = lanes.memories
        claim = _Round(tx, demand, self._turns, lanes, self._last_size).run()
        self._last_size = len(claim.tickets) or self._last_size
        return claim


class _Round:
    """One claim."""

    def __init__(
        self, tx: Transaction, demand: Demand, turns: Turns, lanes: OpenLanes, last_size: int
    ) -> None:
        self._lanes = lanes
        self._first_step = max(2 * last_size, 8 * _FIRST_READ)
        self._tx = tx
        self._demand = demand
        self._turns = turns
        self._claim = Claim(routes=demand.routes, asked_at=demand.made_at)
        self._token = 0
        self._longest_turn = 0  # in jobs
        self._room = demand.room()
        self._bytes_held = demand.bytes_held
        self._weights: defaultdict[str, dict[str, float]] = defaultdict(dict)  # by queue and route
        for holding in demand.holdings:
            self._weights[holding.queue][holding.route] = holding.weight
        self._strays: list[Ticket] = []  # taken out of a lane that they do not belong in
        self._starts = PlannedStarts(tx, demand.holdings)

    def run(self) -> Claim:
        lines = self._open_lines()
        rivals = Counter([route for line in lines for route in {*line.routes.values()}])
        portions = {route: self._room[route] / min(n, _MOST_SHARES) for route, n in rivals.items()}
        most_in_a_turn = MOST_JOBS // min(len(lines) or 1, _MOST_SHARES)
        ranked = sorted(zip(map(self._rank, lines), lines, strict=True), key=itemgetter(0))
        lines = [line for _, line in ranked]
        order = [(rank, number) for number, (rank, _) in enumerate(ranked)]
        unread = 1  # the first line that has not been read, or read ahead
        while order and not self._is_full and any(map(self._has_room, rivals)):
            _, number = heapq.heappop(order)
            if number == unread:
                unread += min(unread, self._most_queues_to_come(rivals))
                self._read_ahead(lines[number:unread])
            if self._take_turn(lines[number], portions, most_in_a_turn):
                heapq.heappush(order, (self._rank(lines[number]), number))
        left_waiting = {(route, line.queue) for line in lines for route in line.routes.values()}
        self._turns.settle(left_waiting)
        self._claim.left_waiting = bool(left_waiting)
        return self._finish()

    @property
    def _is_full(self) -> bool:
        return len(self._claim.tickets) + len(self._strays) >= MOST_JOBS

    def _has_room(self, route: str) -> bool:
        return self._room[route] > ROUNDING

    def _most_queues_to_come(self, routes: Iterable[str]) -> int:
        return math.ceil(max(self._room[route] for route in routes) / LEAST_FOR_A_QUEUE)

    def _open_lines(self) -> list[_Line]:
        lines: dict[tuple[str, str | None], _Line] = {}
        routes = self._routes_by_lane()
        for queue, lane, next_start, _ in self._lanes.found:
            if lane not in routes:
                continue
            route = routes[lane]
            if route is None:
                if strays.has_strays(self._tx, self._demand, lane):
                    self._empty(self._lanes.get(queue, lane))
                continue
            served = self._demand.routes[route].queues
            if (served and queue not in served) or queue in self._demand.returning:
                continue
            limits = limits_of(self._tx, queue)
            if limits.rate and queue not in self._starts.left:
                self._starts.open(queue, next_start, limits.rate)
            is_free = limits == NO_LIMITS
            key = (queue, route if is_free else None)
            if key in lines:
                lines[key].routes[lane] = route
            elif is_free or self._is_within_limits(queue):
                lines[key] = _Line(queue, {lane: route})
        return list(lines.values())

    def _routes_by_lane(self) -> dict[str, str | None]:
        """Of the lanes that this host may read. None if it cannot run their jobs."""
        demand, routes = self._demand, {}
        for lane in {lane for _, lane, _, _ in self._lanes.found}:
            only_on, name = ready_queue.split_lane(lane)
            if not only_on or only_on == self._tx.catalog.host:
                routes[lane] = name if name in demand.routes else demand.route_by_task.get(name)
        return routes

    def _is_within_limits(self, queue: str) -> bool:
        return self._starts.left.get(queue) != 0 and self._free_slots(queue) > 0

    def _empty(self, lane: AnyLane) -> None:
        while not self._is_full and lane.read(1024):
            self._strays += lane.tickets
            lane.tickets.clear()

    def _lanes_with_room(self, line: _Line) -> list[AnyLane]:
        names = [lane for lane, route in line.routes.items() if self._has_room(route)]
        return [self._lanes.get(line.queue, name) for name in names]

    def _read_ahead(self, lines: list[_Line]) -> None:
        """Lines are read in groups that double, so that many queues take few round trips."""
        found = itertools.chain.from_iterable(map(self._lanes_with_room, lines))
        if lanes := [lane for lane in found if isinstance(lane, Lane)]:
            count = min(self._longest_turn + 1, MOST_JOBS // len(lanes))
            Lane.read_together(self._tx.db, lanes, max(count, _FIRST_READ))

    def _rank(self, line: _Line) -> tuple[int, float]:
        weights = self._weights.get(line.queue, {})
        return min(
            [
                self._turns.rank((route, line.queue), weights.get(route, 0.0))
                for route in line.routes.values()
            ]
        )

    def _take_turn(self, line: _Line, portions: dict[str, float], most: int) -> bool:
        """Returns whether to come back. In the end, `line` has the lanes that lack only room."""
        lanes = []
        for lane in self._lanes_with_room(line):
            if lane.read(_FIRST_READ):
                lanes.append(lane)
            else:
                del line.routes[lane.name]
        if not lanes:
            return False
        first, *others = sorted(lanes, key=lambda lane: _place(lane.tickets[0]))
        rival = others[0].tickets[0] if others else None
        route = line.routes[first.name]
        fits = self._take(first, route, rival, portions[route], most)
        if not (fits and self._is_within_limits(line.queue)):
            line.routes.clear()
        return bool(line.routes)

    def _free_slots(self, queue: str) -> float:
        """Those that other hosts leave to this one."""
        limit, tx = limits_of(self._tx, queue).slots, self._tx
        if limit is None:
            return math.inf
        return limit - tx.hosts.in_use(queue) + tx.host.slots_in_use(queue)

    def _take(
        self, lane: AnyLane, route: str, rival: Ticket | None, portion: float, most: int
    ) -> bool:
        """Take the jobs that come before `rival`. Returns False if the next does not fit."""
        queue = lane.queue
        weights = self._weights[queue]
        in_slots = slots.room_in_slots(self._free_slots(queue), weights, route)
        wanted = min(portion, self._room[route]) - ROUNDING
        most = min(most, self._starts.left.get(queue, most), MOST_JOBS - len(self._claim.tickets))
        taken: list[Ticket] = []
        total = seconds = cost = 0.0
        weight, task, fits = 1.0, None, True
        while len(taken) < most and (total < wanted or not taken):
            if not lane.tickets:
                missing = math.ceil((min(wanted, in_slots) - total) / weight)
                # The next job may be a heavy one, so reads grow by steps from the last claim's.
                count = min(missing, most - len(taken), max(2 * len(taken), self._first_step))
                if self._is_full or not lane.read(max(count, _FIRST_READ)):
                    break
            ticket = lane.tickets[0]
            if rival and _place(ticket) > _place(rival):
                break
            if ticket.task != task or ticket.size or ticket.attempts:
                task = None if ticket.size or ticket.attempts else ticket.task
                if self._demand.route_by_task.get(_known_as(ticket)) != route:
                    self._strays.append(lane.tickets.popleft())
                    task = None
                    continue
                cost, weight = self._expected(ticket, queue, route)
            if total + weight > in_slots + ROUNDING:
                fits = False
                break
            if ticket.size:
                if self._bytes_held >= MOST_BYTES:
                    fits = False
                    break
                self._bytes_held += ticket.size
                self._claim.sizes[ticket.seq] = ticket.size
            ticket.weight = weight
            total += weight
            seconds += cost
            taken.append(lane.tickets.popleft())
        if taken:
            self._longest_turn = max(self._longest_turn, len(taken))
            self._lanes.note_taken(lane, taken)
            self._hold(taken, queue, route)
            self._room[route] -= total if route in weights else max(total, LEAST_FOR_A_QUEUE)
            weights[route] = weights.get(route, 0.0) + total
            self._turns.charge((route, queue), seconds)
        return fits

    def _expected(self, ticket: Ticket, queue: str, route: str) -> tuple[float, float]:
        """Its cost and its weight."""
        cost = self._demand.cost_of(ticket.task, queue)
        if self._demand.routes[route].shares_workers:
            return cost, 1.0
        if self._starts_once(ticket.task):
            # It is stored as running from now on, which must not seem to break a limit.
            is_free = limits_of(self._tx, queue) == NO_LIMITS and not ticket.size
            return cost, self._demand.weight_if_marked(ticket.task, queue) if is_free else 1.0
        # Held in advance, it would pass a tenant that comes later.
        if ticket.tenant and cost > LINE:
            return cost, 1.0
        return cost, weight_of(cost, ticket.size)

    def _starts_once(self, task: str) -> bool:
        return self._tx.catalog.tasks[task].on_crash == "fail"

    def _hold(self, taken: list[Ticket], queue: str, route: str) -> None:
        token = self._token = self._token or next(_tokens)
        held = self._tx.host.held.setdefault(queue, {})
        shares = self._demand.routes[route].shares_workers
        for ticket in taken:
            ticket.queue = queue
            ticket.route = route
            ticket.shares = shares
            ticket.token = held[ticket.seq] = token
        self._claim.tickets += taken
        if rate := limits_of(self._tx, queue).rate:
            self._starts.hand_out(queue, taken, rate)

    def _finish(self) -> Claim:
        tx, claim = self._tx, self._claim
        claim.again_at = min(self._lanes.close(), self._starts.close())
        self._add_lock_followers()
        if self._is_full or self._strays:
            claim.again_at = tx.now
            strays.set_aside(tx, self._demand, self._strays)
        if expired := tickets.complete(tx, claim.tickets):
            # No timer has ended these yet: they have only just come back, or there are many.
            outcomes.release(tx, expired)
            claim.tickets = list(filter(tx.host.holds, claim.tickets))
            claim.sizes = {each.seq: each.size for each in claim.tickets if each.size}
            claim.again_at = tx.now
        self._mark_as_running()
        self._grant_slots()
        return claim

    def _mark_as_running(self) -> None:
        """The jobs that must never start twice, before a worker gets them."""
        tx, claimed = self._tx, self._claim.tickets
        if once := set(filter(self._starts_once, {each.task for each in claimed})):
            now = tx.now - tx.clock_offset
            reports = [ProgressReport(each, now, None) for each in claimed if each.task in once]
            outcomes.record_reports(tx, reports)

    def _add_lock_followers(self) -> None:
        followers = claim_followers(self._tx, self._demand, self._claim.tickets, MOST_JOBS)
        if not followers:
            return
        tickets, self._claim.tickets = self._claim.tickets, []
        for ticket in tickets:
            self._claim.tickets.append(ticket)
            if ticket.seq in followers:
                self._hold(followers[ticket.seq], ticket.queue, ticket.route)

    def _grant_slots(self) -> None:
        host, routes = self._tx.host, self._demand.routes
        for queue, held in host.held.items():
            limits = limits_of(self._tx, queue)
            if limits.slots:
                workers = sum(routes[name].size for name in self._weights[queue] if name in routes)
                in_use = min(host.slots.get(queue, 0), len(held))
                free = int(self._free_slots(queue))
                host.slots[queue] = slots.slots_to_grant(free, len(held), workers, in_use)
            else:
                host.slots.pop(queue, None)
            if limits.slots or limits.rate:
                self._claim.limits[queue] = Queue(slots=host.slots.get(queue), rate=limits.rate)


def _place(ticket: Ticket) -> tuple[int, int, float, int]:
    return -ticket.priority, ticket.place, ticket.due_at, ticket.seq


def _known_as(ticket: Ticket) -> str:
    is_suspect = ticket.attempts and ticket.notes and rows.decode_notes(ticket.notes).solo
    return alone(ticket.task) if is_suspect else ticket.task
