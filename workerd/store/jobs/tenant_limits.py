"""Each tenant's slots and rate, which all hosts share. A job with no tenant has neither."""

import math
from collections import Counter, defaultdict

from workerd.core.attempt import Ticket
from workerd.core.catalog import TenantLimits
from workerd.scheduling import rates
from workerd.store.jobs.transaction import Transaction

_NEXT_STARTS = "SELECT tenant, next_start FROM tenant_rates WHERE queue = ? AND tenant IN ?"
_SET = "ON CONFLICT (queue, tenant) DO UPDATE SET next_start = excluded.next_start"
_REWIND = "UPDATE tenant_rates SET next_start = next_start - ? WHERE queue = ? AND tenant = ?"
_FORGET = "DELETE FROM tenant_rates WHERE next_start < ?"


class TenantAllowances:
    """How many jobs each tenant of one queue may still be given, during one claim."""

    def __init__(self, tx: Transaction, queue: str, limits: TenantLimits) -> None:
        self._tx = tx
        self._queue = queue
        self._limits = limits
        self._in_use = tx.hosts.in_use_by_tenant(queue) if limits.slots else Counter()
        self._next_starts: dict[str, float] = {}
        self._left: dict[str, float] = {}  # as the claim began
        self._taken: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by lane
        self._limited: list[Ticket] = []  # those taken that count toward a tenant's limits

    def look_up(self, tenants: list[str]) -> None:
        slots = self._limits.slots
        rate = self._limits.rate
        now = self._tx.now
        new = [tenant for tenant in tenants if tenant not in self._left] if slots or rate else []
        stored = dict(self._tx.db.rows(_NEXT_STARTS, self._queue, new)) if rate and new else {}
        for tenant in new:
            left = slots - self._in_use[tenant] if slots else math.inf
            if rate:
                first = rates.first_start_of_tenant(stored.get(tenant, 0.0), now, rate)
                self._next_starts[tenant] = first
                left = min(left, rates.starts_due(first, now, rate))
            self._left[tenant] = left

    def left_for(self, lane: str, tenant: str) -> float:
        """How many jobs it may have in all from this lane."""
        if tenant not in self._left:
            return math.inf
        by_others = [taken[tenant] for name, taken in self._taken.items() if name != lane]
        return self._left[tenant] - sum(by_others)

    def note_taken(self, lane: str, tickets: list[Ticket]) -> None:
        if self._left:
            self._taken[lane].update([ticket.tenant for ticket in tickets])
            self._limited += [ticket for ticket in tickets if ticket.tenant in self._left]

    def is_shared_with(self, lane: str) -> bool:
        return any(name != lane for name in self._taken)

    def charge(self) -> None:
        """Store what the claim has used."""
        tickets = self._limited
        if self._limits.slots:
            held = self._tx.host.tenants.setdefault(self._queue, {})
            held.update({ticket.seq: ticket.tenant for ticket in tickets})
        if rate := self._limits.rate:
            counts = Counter([ticket.tenant for ticket in tickets])
            for tenant, count in counts.items():
                self._next_starts[tenant] += count / rate
            changed = [(self._queue, tenant, self._next_starts[tenant]) for tenant in counts]
            columns = ("queue", "tenant", "next_start")
            self._tx.db.insert("tenant_rates", columns, changed, on_conflict=_SET)

    def waits_until(self, tenant: str) -> float | None:
        """When its rate allows the next job, if that is later."""
        next_start = self._next_starts.get(tenant, 0.0)
        return next_start if next_start > self._tx.now else None


def give_back_tenant_starts(tx: Transaction, tickets: list[Ticket]) -> None:
    """A job that never started does not count toward its tenant's rate."""
    counts = Counter([(each.queue, each.tenant) for each in tickets if each.tenant])
    for (name, tenant), count in counts.items():
        if (queue := tx.catalog.queues.get(name)) and queue.per_tenant.rate:
            tx.db.run(_REWIND, count / queue.per_tenant.rate, name, tenant)


def forget_idle_tenants(tx: Transaction) -> None:
    tx.db.run(_FORGET, tx.now - rates.LOOKAHEAD)
