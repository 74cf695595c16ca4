"""The lanes that one claim may read, and what it leaves of them."""

import math

from workerd.core.attempt import Ticket
from workerd.core.catalog import Queue
from workerd.store.jobs import ready_queue, tenant_lane
from workerd.store.jobs.lane import Lane
from workerd.store.jobs.tenant_lane import TenantLane, TurnMemory
from workerd.store.jobs.tenant_limits import TenantAllowances
from workerd.store.jobs.transaction import Transaction

AnyLane = Lane | TenantLane
_SHORTEST_SLEEP = 0.01  # many tenants' rates then share a claim
NO_LIMITS = Queue()


def limits_of(tx: Transaction, queue: str) -> Queue:
    """A queue that has left the catalog may still have jobs."""
    return tx.catalog.queues.get(queue, NO_LIMITS)


class OpenLanes:
    def __init__(self, tx: Transaction, memories: dict[tuple[str, str], TurnMemory]) -> None:
        self._tx = tx
        self.memories: dict[tuple[str, str], TurnMemory] = {}  # those that are still of use
        self.found = ready_queue.open_lanes(tx.db)
        self._lanes: dict[tuple[str, str], AnyLane] = {}  # only those that were asked for
        self._allowances: dict[str, TenantAllowances] = {}  # by queue with tenants
        for queue in {queue for queue, _, _, has_tenants in self.found if has_tenants}:
            limits = limits_of(tx, queue).per_tenant
            self._allowances[queue] = TenantAllowances(tx, queue, limits)
            tenant_lane.wake_tenants(tx, queue)
        for queue, name, _, _ in self.found:
            if queue in self._allowances:
                self.memories[queue, name] = memories.get((queue, name)) or TurnMemory()

    def get(self, queue: str, name: str) -> AnyLane:
        lane = self._lanes.get((queue, name))
        if lane is None:
            if allowances := self._allowances.get(queue):
                lane = TenantLane(self._tx, queue, name, allowances, self.memories[queue, name])
            else:
                lane = Lane(self._tx.db, queue, name)
            self._lanes[queue, name] = lane
        return lane

    def note_taken(self, lane: AnyLane, tickets: list[Ticket]) -> None:
        if allowances := self._allowances.get(lane.queue):
            allowances.note_taken(lane.name, tickets)

    def close(self) -> float:
        """Returns when they have more to give, even if no job ends."""
        tx, again_at = self._tx, math.inf
        for allowances in self._allowances.values():
            allowances.charge()
        left: dict[int, list[int]] = {}
        for lane in self._lanes.values():
            left |= lane.remainders()
            if isinstance(lane, TenantLane) and lane.is_cut_short and not lane.tickets:
                again_at = tx.now
        ready_queue.rewrite(tx.db, left)
        for queue in self._allowances:
            wake_at = max(tenant_lane.next_wake(tx, queue), tx.now + _SHORTEST_SLEEP)
            again_at = min(again_at, wake_at)
        return again_at
