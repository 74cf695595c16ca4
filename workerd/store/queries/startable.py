"""A sample of the jobs that no pause, rate or other host keeps from starting.

It is how the claim is checked, so it shares none of the claim's queries.
"""

import heapq
from collections.abc import Iterator

from msgspec import Struct

from workerd.core.catalog import Catalog, Queue
from workerd.core.job import Notes
from workerd.store.db import rows
from workerd.store.db.database import Database
from workerd.store.jobs.hosts import Host, Hosts
from workerd.store.jobs.ready_queue import decode_seqs

_SAMPLE = 100  # from the front of each lane, and from what the host holds of each queue
_RATE_LEEWAY = 1.0  # a rate that is being used up can be this far behind, in seconds

_OPEN_QUEUES = """
    SELECT queue, coalesce(next_start, 0) FROM counts LEFT JOIN queues ON name = queue
    WHERE state = 'queued' AND jobs > 0 AND coalesce(paused, 0) = 0
"""
_FRONT = """
    SELECT lane, seqs FROM line WHERE queue = ? AND lane {} ?
    ORDER BY lane, priority DESC, turn LIMIT 1
"""
_JOBS = "SELECT seq, attempts, task, notes FROM jobs WHERE seq IN ? ORDER BY seq"


class StartableJob(Struct, frozen=True):
    seq: int
    attempts: int
    task: str
    queue: str
    is_held: bool  # this host has claimed it, and may be running it
    runs_alone: bool  # though its task is async
    slots: int | None  # of its queue, less those that other hosts use


def startable_jobs(db: Database, catalog: Catalog, host_id: str) -> list[StartableJob]:
    """With nothing queued, this is one small query. Its cost does not follow the backlog."""
    found = []
    with db.reading() as now:
        queues = db.rows(_OPEN_QUEUES)
        if not queues:
            return []
        others = Hosts(db, host_id).by_id
        own = others.pop(host_id, Host())
        for queue, next_start in queues:
            limits = catalog.queues.get(queue, Queue())
            if limits.rate and next_start > now - _RATE_LEEWAY:
                continue
            taken = sum(host.slots_in_use(queue) for host in others.values())
            slots = None if limits.slots is None else limits.slots - taken
            held = own.held.get(queue, {})
            seqs = [*heapq.nsmallest(_SAMPLE, held), *_fronts(db, queue)]
            for seq, attempts, task, text in db.rows(_JOBS, seqs) if seqs else ():
                notes = rows.decode_notes(text) if text else Notes()
                if notes.only_on in ("", catalog.host):
                    job = StartableJob(seq, attempts, task, queue, seq in held, notes.solo, slots)
                    found.append(job)
    return found


def _fronts(db: Database, queue: str) -> Iterator[int]:
    found = db.rows(_FRONT.format(">="), queue, "")
    while found:
        [(lane, seqs)] = found
        yield from decode_seqs(seqs)[:_SAMPLE]
        found = db.rows(_FRONT.format(">"), queue, lane)
