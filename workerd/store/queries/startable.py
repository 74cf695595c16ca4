"""A sample of the jobs that no pause, rate or other host keeps from starting.

It is how the claim is checked, so it shares none of the claim's queries.
"""

import heapq
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from workerd.core.catalog import Catalog, Queue
from workerd.core.job import Notes
from workerd.store.db import rows
from workerd.store.db.database import Database
from workerd.store.jobs.hosts import Host, Hosts
from workerd.store.jobs.ready_queue import decode_seqs, lanes_of

_SAMPLE = 100  # of each lane's front and of its tenants, and of what the host holds of a queue
_RATE_LEEWAY = 1.0  # a rate that is being used up can be this far behind, in seconds

_OPEN_QUEUES = """
    SELECT queue, coalesce(next_start, 0) FROM counts LEFT JOIN queues ON name = queue
    WHERE state = 'queued' AND jobs > 0 AND coalesce(paused, 0) = 0
"""
_FRONT = """
    SELECT seqs FROM line WHERE queue = ? AND lane = ? AND behind = 0 AND tenant = ''
    ORDER BY priority DESC, turn LIMIT 1
"""
_FRONTS_OF_TENANTS = """
    SELECT seqs FROM line WHERE queue = ? AND lane = ? AND behind = 0 AND tenant > ''
    ORDER BY tenant LIMIT ?
"""
_JOBS = """
    SELECT seq, attempts, task, coalesce(jobs.tenant, ''), notes FROM jobs
    LEFT JOIN tenant_rates AS rates ON rates.queue = jobs.queue AND rates.tenant = jobs.tenant
    WHERE seq IN ? AND coalesce(next_start, 0) < ? ORDER BY seq
"""


class StartableJob(Struct, frozen=True, kw_only=True):
    seq: int
    attempts: int
    task: str
    queue: str
    tenant: str
    is_held: bool  # this host has claimed it, and may be running it
    runs_alone: bool  # though its task is async
    # The limits, less what other hosts use of them:
    slots: int | None
    tenant_slots: int | None


def startable_jobs(db: Database, catalog: Catalog, host_id: str) -> list[StartableJob]:
    """With nothing queued, this is one small query. Its cost does not follow the backlog."""
    with db.reading() as now:
        queues = db.rows(_OPEN_QUEUES)
        if not queues:
            return []
        hosts = Hosts(db, host_id).by_id
        own = hosts.pop(host_id, Host())
        found: list[StartableJob] = []
        for queue, next_start in queues:
            if db.shared and queue not in catalog.queues:  # only other hosts know its limits
                continue
            if not (catalog.queues.get(queue, Queue()).rate and next_start > now - _RATE_LEEWAY):
                found += _of_queue(db, catalog, queue, own, list(hosts.values()), now)
        return found


def _of_queue(
    db: Database, catalog: Catalog, queue: str, own: Host, others: list[Host], now: float
) -> Iterator[StartableJob]:
    limits = catalog.queues.get(queue, Queue())
    taken = sum(host.slots_in_use(queue) for host in others)
    by_tenant = Counter(each for host in others for each in host.tenants_still_held(queue).values())
    held = own.held.get(queue, {})
    seqs = [*heapq.nsmallest(_SAMPLE, held), *_fronts(db, queue)]
    for seq, attempts, task, tenant, text in db.rows(_JOBS, seqs, now - _RATE_LEEWAY):
        notes = rows.decode_notes(text) if text else Notes()
        if notes.only_on in ("", catalog.host):
            yield StartableJob(
                seq=seq,
                attempts=attempts,
                task=task,
                queue=queue,
                tenant=tenant,
                is_held=seq in held,
                runs_alone=notes.solo,
                slots=_less(limits.slots, taken),
                tenant_slots=_less(limits.per_tenant.slots, by_tenant[tenant]) if tenant else None,
            )


def _less(limit: int | None, taken: int) -> int | None:
    return None if limit is None else limit - taken


def _fronts(db: Database, queue: str) -> Iterator[int]:
    for lane in lanes_of(db, queue):
        for (seqs,) in db.rows(_FRONT, queue, lane):
            yield from decode_seqs(seqs)[:_SAMPLE]
        for (seqs,) in db.rows(_FRONTS_OF_TENANTS, queue, lane, _SAMPLE):
            yield decode_seqs(seqs)[0]
