"""Read a lane in which tenants take turns: one job of each, round and round, within a priority.

The order of turns is stored as the `place` of each tenant's first bundle. A tenant that has been
served goes to the back, and one that waits for its rate leaves the order until then. So a claim
costs the same however many tenants and jobs there are. Jobs with no tenant count as one tenant.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterator
from itertools import count, groupby, islice
from operator import attrgetter

from msgspec import Struct, field

from workerd.core.attempt import Ticket
from workerd.store.db.database import Row
from workerd.store.jobs import ready_queue
from workerd.store.jobs.lane import read_tickets
from workerd.store.jobs.tenant_limits import TenantAllowances
from workerd.store.jobs.transaction import Transaction

_HEADS = f"""
    SELECT tenant, priority, place, turn, seqs, {ready_queue.NEXT_TURN} FROM line
    WHERE queue = ? AND lane = ? AND place IS NOT NULL ORDER BY priority DESC, place
    LIMIT ? OFFSET ?
"""
_FIRST_WITHOUT_TENANT = """
    SELECT priority, turn FROM line WHERE queue = ? AND lane = ? AND behind = 0 AND tenant = ''
    AND priority <= ? ORDER BY priority DESC, turn LIMIT 1
"""
# As in `NEXT_TURN`, the priority is a range of one.
_BUNDLES = """
    SELECT turn, seqs FROM line WHERE queue = ? AND lane = ? AND behind = ? AND tenant = ?
    AND priority BETWEEN ? AND ? AND turn >= ? ORDER BY priority DESC, turn LIMIT ?
"""
_WAKE = "UPDATE line SET place = ?, wake_at = NULL WHERE queue = ? AND wake_at <= ?"
_NEXT_WAKE = "SELECT min(wake_at) FROM line WHERE queue = ? AND wake_at IS NOT NULL"
_MOST_LOOKUPS = 64  # for single tenants' bundles; the next claim goes on
_LONGEST_SLEEP = 30.0  # so that a higher rate takes effect
_HIGHEST_PRIORITY = 2**31 - 1
_LATER_ROUNDS = 1 << 62  # places after every stored one


class TurnMemory(Struct):
    """What a host remembers of a lane between claims."""

    last_served: str | None = None  # it makes way for any tenant that has come since
    place_without_tenant: int = 0


class _Backlog(Struct, gc=False):
    """One tenant's jobs at one priority, as far as they have been read."""

    tenant: str
    priority: int
    place: int
    next_turn: int | None  # of its first unread bundle
    bundles: list[tuple[int, list[int]]] = field(default_factory=list)  # each with its turn
    seqs: list[int] = field(default_factory=list)  # of all those
    offered: int = 0  # how many of them have become tickets


def wake_tenants(tx: Transaction, queue: str) -> None:
    tx.db.run(_WAKE, tx.numbers(1), queue, tx.now)


def next_wake(tx: Transaction, queue: str) -> float:
    return tx.db.rows(_NEXT_WAKE, queue)[0][0] or math.inf


class TenantLane:
    """It is used like a `Lane`."""

    def __init__(
        self,
        tx: Transaction,
        queue: str,
        name: str,
        allowances: TenantAllowances,
        memory: TurnMemory,
    ) -> None:
        self._tx = tx
        self.queue = queue
        self.name = name
        self.tickets: deque[Ticket] = deque()
        self.is_cut_short = False  # it has more to give than it has read
        self._allowances = allowances
        self._memory = memory
        self._met: list[_Backlog] = []
        self._offers: list[_Backlog] = []  # whose each ticket was
        self._offered: dict[str, int] = {}  # how many of those each tenant has
        self._wanted = 0
        self._lookups = 0
        self._later_places = count(_LATER_ROUNDS)
        self._turns = self._take_turns()

    def read(self, count: int) -> bool:
        if self._allowances.is_shared_with(self.name):
            self._drop_what_others_took()
        if self.tickets:
            return True
        self._wanted = count
        if offers := list(islice(self._turns, count)):
            self.tickets += read_tickets(self._tx.db, [seq for _, seq, _ in offers])
            for ticket, (backlog, _, place) in zip(self.tickets, offers, strict=True):
                ticket.tenant = backlog.tenant
                ticket.place = place
                self._offers.append(backlog)
        return bool(offers)

    def _drop_what_others_took(self) -> None:
        """A tenant's limits hold over all lanes of its queue."""
        kept = []
        while self.tickets:
            ticket = self.tickets.pop()
            backlog = self._offers.pop()
            if self._offered[ticket.tenant] > self._allowances.left_for(self.name, ticket.tenant):
                self._offered[ticket.tenant] -= 1
                backlog.offered -= 1
            else:
                kept.append((ticket, backlog))
        for ticket, backlog in reversed(kept):
            self.tickets.append(ticket)
            self._offers.append(backlog)

    def _take_turns(self) -> Iterator[tuple[_Backlog, int, int]]:
        """Each job that may start, in order, as (whose it is, its seq, its place)."""
        for _, backlogs in groupby(self._in_stored_order(), attrgetter("priority")):
            again: deque[_Backlog] = deque()
            for backlog in self._rounds(backlogs, again):
                offered = self._offered.get(backlog.tenant, 0)
                if offered >= self._allowances.left_for(self.name, backlog.tenant):
                    continue
                if backlog.offered == len(backlog.seqs) and not self._read_on(backlog):
                    return
                backlog.offered += 1
                self._offered[backlog.tenant] = offered + 1
                if backlog.offered < len(backlog.seqs) or backlog.next_turn is not None:
                    again.append(backlog)
                yield backlog, backlog.seqs[backlog.offered - 1], backlog.place

    def _rounds(self, backlogs: Iterator[_Backlog], again: deque[_Backlog]) -> Iterator[_Backlog]:
        last_served = []
        for backlog in backlogs:
            self._met.append(backlog)
            if backlog.tenant == self._memory.last_served:
                last_served.append(backlog)
            else:
                yield backlog
        again.extendleft(last_served)
        while again:
            again[0].place = next(self._later_places)
            yield again.popleft()

    def _in_stored_order(self) -> Iterator[_Backlog]:
        return heapq.merge(self._without_tenant(), self._tenants(), key=_order)

    def _without_tenant(self) -> Iterator[_Backlog]:
        priority = _HIGHEST_PRIORITY
        while found := self._tx.db.rows(_FIRST_WITHOUT_TENANT, self.queue, self.name, priority):
            [(priority, turn)] = found
            yield _Backlog("", priority, max(turn, self._memory.place_without_tenant), turn)
            priority -= 1

    def _tenants(self) -> Iterator[_Backlog]:
        done = 0
        while True:
            wanted = max(self._wanted, done // 2)
            found = self._tx.db.rows(_HEADS, self.queue, self.name, wanted, done)
            self._allowances.look_up([row[0] for row in found])
            for tenant, priority, place, turn, text, next_turn in found:
                seqs = ready_queue.decode_seqs(text)
                yield _Backlog(tenant, priority, place, next_turn, [(turn, seqs)], seqs)
            if len(found) < wanted:
                return
            done += wanted

    def _read_on(self, backlog: _Backlog) -> bool:
        self._lookups += 1
        if self._lookups > _MOST_LOOKUPS:
            self.is_cut_short = True
            return False
        wanted = max(2, 4 * len(backlog.bundles))
        key = (self.queue, self.name, int(bool(backlog.tenant)), backlog.tenant, backlog.priority)
        found = self._tx.db.rows(_BUNDLES, *key, backlog.priority, backlog.next_turn, wanted + 1)
        backlog.next_turn = found.pop()[0] if len(found) > wanted else None
        more = [(turn, ready_queue.decode_seqs(text)) for turn, text in found]
        backlog.bundles += more
        backlog.seqs = backlog.seqs + [seq for _, seqs in more for seq in seqs]
        return True

    def remainders(self) -> dict[int, list[int]]:
        """As a `Lane` does. This also stores whose turn is next, so call it once, at the end."""
        for backlog in self._offers[len(self._offers) - len(self.tickets) :]:
            backlog.offered -= 1
        taken = self._offers[: len(self._offers) - len(self.tickets)]
        served = list({id(each): each for each in reversed(taken)}.values())[::-1]  # by last turn
        left: dict[int, list[int]] = {}
        heads: list[Row] = []
        for place, backlog in enumerate(served, self._tx.numbers(len(served))):
            turn = _take_out(backlog, left)
            if not backlog.tenant:
                self._memory.place_without_tenant = place
            elif turn is not None:
                heads.append(self._head(backlog, turn, place))
        for backlog in self._met:
            if not backlog.offered and self._allowances.waits_until(backlog.tenant):
                heads.append(self._head(backlog, backlog.bundles[0][0], backlog.place))
        ready_queue.make_heads(self._tx.db, heads)
        if served:
            self._memory.last_served = served[-1].tenant
        return left

    def _head(self, backlog: _Backlog, turn: int, place: int) -> Row:
        if until := self._allowances.waits_until(backlog.tenant):
            return turn, None, min(until, self._tx.now + _LONGEST_SLEEP)
        return turn, place, None


def _order(backlog: _Backlog) -> tuple[int, int]:
    return -backlog.priority, backlog.place


def _take_out(backlog: _Backlog, left: dict[int, list[int]]) -> int | None:
    """Note what is `left` of the bundles that gave jobs. Returns the turn of the first with any."""
    taken = backlog.offered
    for turn, seqs in backlog.bundles:
        if taken:
            left[turn] = seqs[taken:]
        if taken < len(seqs):
            return turn
        taken -= len(seqs)
    return backlog.next_turn
