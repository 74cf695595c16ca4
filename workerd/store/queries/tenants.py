"""Each queue's busiest tenants, at a cost that does not follow their number or their backlog."""

from collections import Counter

from msgspec import Struct

from workerd.core.job import State
from workerd.store.db.database import Database
from workerd.store.jobs.hosts import Hosts
from workerd.store.jobs.ready_queue import lanes_of

_NAMED = 5
_PAGE = 1000  # rows of the ready queue
_MOST_PAGES = 5  # of a lane's first bundles, and as many of those behind them

# A bundle has one job more than it has commas.
_COUNT_PAGE = """
    SELECT tenant, count(*), sum(jobs) FROM (
        SELECT tenant, length(seqs) - length(replace(seqs, ',', '')) + 1 AS jobs FROM line
        WHERE queue = ? AND lane = ? AND behind = ? AND tenant > ? ORDER BY tenant LIMIT ?
    ) AS page GROUP BY tenant ORDER BY tenant
"""
_COUNT_HELD = """
    SELECT tenant, state, count(*) FROM jobs WHERE seq IN ? AND tenant IS NOT NULL
    GROUP BY tenant, state
"""


class TenantStatus(Struct):
    name: str
    queued: int
    running: int


class TenantCounts:
    """The jobs of one queue, by tenant, as far as there is time to count them."""

    def __init__(self, db: Database, hosts: Hosts, queue: str) -> None:
        self.is_partial = False
        self._db = db
        self._queue = queue
        self._queued: Counter[str] = Counter()
        self._running: Counter[str] = Counter()
        self._count_held(hosts)
        for lane in lanes_of(db, queue):
            # Apart, so that a crowd with one bundle each does not hide a tenant with many.
            self._count_bundles(lane, behind=0)
            self._count_bundles(lane, behind=1)

    def busiest(self) -> list[TenantStatus]:
        return [
            TenantStatus(name, self._queued[name], self._running[name])
            for name, _ in (self._queued + self._running).most_common(_NAMED)
        ]

    def _count_held(self, hosts: Hosts) -> None:
        seqs = [seq for host in hosts.by_id.values() for seq in host.held.get(self._queue, ())]
        if not seqs:
            return
        for tenant, state, jobs in self._db.rows(_COUNT_HELD, seqs):
            counts = self._running if state == State.RUNNING else self._queued
            counts[tenant] += jobs

    def _count_bundles(self, lane: str, behind: int) -> None:
        after = ""
        for _ in range(_MOST_PAGES):
            page = self._db.rows(_COUNT_PAGE, self._queue, lane, behind, after, _PAGE)
            is_full = sum(bundles for _, bundles, _ in page) == _PAGE
            if is_full and len(page) > 1:
                page.pop()  # it may have been cut short, so the next page begins with it
            elif is_full:  # one tenant fills it, and the rest of its bundles are passed over
                self.is_partial = True
            self._queued.update({tenant: int(jobs) for tenant, _, jobs in page})
            if not is_full:
                return
            after = page[-1][0]
        self.is_partial = True
