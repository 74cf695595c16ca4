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
from workerd.master.writer.step import Step
from workerd.store.db.database import Database
from workerd.store.jobs import ready_queue
from workerd.store.jobs.accept import accept
from workerd.store.jobs.claim import Claim
from workerd.store.jobs.transaction import Transaction

_UNLIMITED = Queue()
_ONLY_A_REPLY = Notes(reply=True)
_NEXT_SEQ_IF_CLEAR = (
    "SELECT last + 1 FROM counter WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id = ?) "
    "AND NOT EXISTS (SELECT 1 FROM line WHERE queue = ?) "
    "AND NOT EXISTS (SELECT 1 FROM queues WHERE name = ? AND paused = 1)"
)


class HeadStart(Step):
    """For the embedded store only, where nobody else can take the next seq."""

    def __init__(
        self, channel: Channel, loop: Loop, deliver: Callable[[CommitResult], None]
    ) -> None:
        self._channel, self._loop, self._deliver = channel, loop, deliver
        self._started: tuple[Job, Ticket] | None = None

    def offer(self, db: Database, catalog: Catalog, job: Job) -> None:
        """Start `job` now, if a claim would choose it and no rule could hold it back."""
        task, demand = catalog.tasks[job.task], self._channel.demand()
        plain = job.notes in (None, _ONLY_A_REPLY) and not job.unique_key and not job.lock_key
        free = task.on_crash == "rerun" and catalog.queues[job.queue] == _UNLIMITED
        if not (plain and free and task.concurrency == 1 and demand and demand.budget > 0):
            return
        try:
            clear = db.rows(_NEXT_SEQ_IF_CLEAR, job.id, job.queue, job.queue)
        except StoreError:  # the transaction meets it too, and reports it
            return
        if clear:
            seq, now = clear[0][0], time.time()
            notes, cost = "{}" if job.notes else None, demand.costs.get(job.task, demand.horizon)
            ticket = Ticket(seq, job.id, job.task, job.args, 0, job.priority, now, notes, None)
            ticket.queue, ticket.token, ticket.cost = job.queue, seq, cost
            self._started = (job, ticket)
            self._channel.count_delivery()
            offset = now - time.monotonic()
            self._hand_over(CommitResult(catalog, Claim([ticket]), demand, offset))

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
