"""Let a lone job start while its commit is still on the way to the disk.

Nothing is risked by that: the job's file is claimed, and stays until the commit. Should the daemon
die first, the file is read again and gives the same id, as for any job that was running.
"""

import copy
import threading
import time
from collections.abc import Callable

from workerd.core.attempt import Ticket
from workerd.core.catalog import Catalog, Queue
from workerd.core.errors import StoreError
from workerd.core.job import Job, Notes
from workerd.master.channel import Channel, CommitResult
from workerd.master.loop import Loop
from workerd.master.writer.part import Part
from workerd.scheduling.demand import ROUNDING, weight_of
from workerd.store.db.database import Database
from workerd.store.jobs import ready_queue
from workerd.store.jobs.accept import accept
from workerd.store.jobs.claim import Claim
from workerd.store.jobs.transaction import Transaction

_UNLIMITED = Queue()
_ONLY_A_REPLY = Notes(reply=True)


class HeadStart(Part):
    """For the embedded store only, where nobody else can take the next seq."""

    def __init__(
        self, channel: Channel, loop: Loop, deliver: Callable[[CommitResult], None]
    ) -> None:
        self._channel, self._loop, self._deliver = channel, loop, deliver
        self._started: tuple[Job, Ticket] | None = None
        self._given_up = ""  # the id of a job that could not be stored as held
        self._must_skip_seq = False

    def offer(self, db: Database, catalog: Catalog, job: Job) -> None:
        """Start `job` now, if a claim would choose it and no rule could hold it back."""
        demand = self._channel.demand()
        route = demand.route_by_task.get(job.task) if demand else None
        if demand is None or route is None or not _is_unbound(catalog, job):
            return
        if job.id == self._given_up:
            return
        if demand.routes[route].shares_workers or demand.room()[route] <= ROUNDING:
            return
        try:
            seq = ready_queue.seq_if_first(db, job)
        except StoreError:  # the transaction meets it too, and reports it
            return
        if seq:
            now, notes = time.time(), "{}" if job.notes else None
            ticket = Ticket(seq, job.id, job.task, job.args, 0, job.priority, now, notes, None)
            ticket.queue = job.queue
            ticket.token = seq
            ticket.route = route
            ticket.weight = weight_of(demand.cost_of(job.task, job.queue))
            self._started = (job, ticket)
            self._channel.count_delivery()
            claim = Claim([ticket], demand.routes)
            self._hand_over(CommitResult(catalog, claim, now - time.monotonic()))

    def _hand_over(self, delivery: CommitResult) -> None:
        """Leave the interpreter to the loop until the worker has the job."""
        sending = threading.Lock()
        sending.acquire()

        def send() -> None:
            self._deliver(delivery)
            sending.release()

        self._loop.call(send)
        sending.acquire(timeout=0.001)

    def begin(self, tx: Transaction) -> None:
        """Store the job as held. To the intake, its file is then a harmless repeat."""
        if self._must_skip_seq:
            tx.numbers(1)
        if self._started:
            job, ticket = copy.deepcopy(self._started[0]), self._started[1]
            now, tx.now = tx.now, ticket.due_at  # it was created before it started
            accept(tx, [job])
            tx.now = now
            if job.seq:  # unless a commit that reported an error went through
                assert job.seq == ticket.seq
                tx.flush()
                ready_queue.leave(tx.db, [job])
                tx.host.held.setdefault(job.queue, {})[job.seq] = ticket.token

    def committed(self) -> None:
        self._started = None
        self._must_skip_seq = False

    def give_up(self) -> bool:
        """Leave the started job, if there is one, to its file, which isolation can refuse.

        The outcome of its run will be ignored, so no other job may get the seq of its ticket.
        """
        if not self._started:
            return False
        self._given_up = self._started[0].id
        self._started = None
        self._must_skip_seq = True
        return True


def _is_unbound(catalog: Catalog, job: Job) -> bool:
    if job.notes not in (None, _ONLY_A_REPLY) or job.unique_key or job.lock_key:
        return False
    return catalog.tasks[job.task].on_crash == "rerun" and catalog.queues[job.queue] == _UNLIMITED
