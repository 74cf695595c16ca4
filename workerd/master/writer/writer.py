"""The writer: the one thread that writes the store.

Whatever has come up since its last commit goes into the next, so batches form by themselves, and a
slow disk delays no timeout.
"""

import math
import select
import threading
import time
from collections.abc import Callable
from functools import partial

from workerd.core.attempt import ProgressReport
from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError
from workerd.master.channel import Changes, Channel, CommitResult
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.writer.calls import Calls
from workerd.master.writer.head_start import HeadStart
from workerd.master.writer.intake import Intake
from workerd.master.writer.step import RetryTransaction, Step
from workerd.store import open_database
from workerd.store.db.database import Database
from workerd.store.jobs import background, outcomes
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.claim import Claimer
from workerd.store.jobs.transaction import Transaction

_LONGEST_PAUSE = 0.5


class Writer:
    def __init__(
        self,
        db: Database,
        catalog: Catalog,
        host_id: str,
        channel: Channel,
        steps: tuple[Intake, Calls, list[Step]],
        loop: Loop,
        log: Log,
        deliver: Callable[[CommitResult], None],
    ) -> None:
        self.catalog = catalog  # the loop replaces it at a reload
        self.problem = ""  # stays until the jobs that the store refused are in
        self._failing = False
        self.busy_since: float | None = None
        self.stopping = False
        self._db: Database | None = db
        self._host_id, self._channel, self._loop, self._log = host_id, channel, loop, log
        self._intake, self._calls, others = steps
        self._head_start = HeadStart(channel, loop, deliver)
        self._steps = [self._intake, self._head_start, self._calls, *others]
        self._backlog = True  # jobs were left waiting for a worker
        self._deliver = deliver
        self._claimer = Claimer()
        self._changes = Changes()
        self._joined = False
        self._doubtful: list[int] = []  # the tokens of claims whose commit failed
        self._claim_at = math.inf
        self._pause = 0.0
        self.thread = threading.Thread(target=self._run, name="writer", daemon=True)

    def _run(self) -> None:
        try:
            self._serve()
        except BaseException as error:  # a fault of ours: better to be restarted than to limp on
            self._loop.call(partial(_raise, error))

    def _serve(self) -> None:
        poll = select.poll()
        poll.register(self._channel.bell, select.POLLIN)
        if (events := self._intake.watcher.fileno()) is not None:
            poll.register(events, select.POLLIN)
        while True:
            self.busy_since = time.monotonic()
            stopping, rung = self.stopping, self._channel.hear()
            files = not self._failing and self._intake.claim_files()
            if files and not rung and not self._backlog:
                self._offer_head_start()
            if rung or files or stopping or self._failing or self._wait(self._steps[1:]) <= 0:
                self._cycle()
            self.busy_since = None
            if self._failing and stopping and not self._changes:  # so there is nothing to lose
                return
            if self._failing:
                time.sleep(self._pause)
            elif stopping and self._db:
                self._cycle()  # settles what the last one left owing
                if self._db:
                    self._db.close()
                return
            elif (wait := self._wait(self._steps)) > 0:
                poll.poll(min(wait, 3600) * 1000)

    def _offer_head_start(self) -> None:
        db, catalog = self._db, self.catalog
        if db and not db.shared and (job := self._intake.lone_job(catalog, self._host_id)):
            self._head_start.offer(db, catalog, job)

    def _wait(self, steps: list[Step]) -> float:
        return min(self._claim_at - time.monotonic(), *[step.wait() for step in steps])

    def _cycle(self) -> None:
        try:
            self._db = self._db or open_database(self.catalog, write=True, create=not self._joined)
            with self._db.writing() as now:
                tx = Transaction(self._db, self.catalog, now, self._host_id)
                result = self._transact(tx)
                tx.close()
        except RetryTransaction:
            for step in self._steps:
                step.failed()
            self._channel.ring()
            return
        except (StoreError, OSError) as error:
            self._fail(error)
            return
        self._changes, self._joined, self._doubtful = Changes(), True, []
        if result.claim and result.claim.tickets:
            self._channel.count_delivery()
        if result:
            result.seconds = time.monotonic() - (self.busy_since or time.monotonic())
            self._loop.call(partial(self._deliver, result))
        for step in self._steps:
            step.committed()
        for event in tx.events:
            self._log.event(*event)
        self._failing, self._pause = False, 0
        if self.problem and not self._intake.backed_up:
            self._log.info("the store works again")
            self.problem = ""

    def _transact(self, tx: Transaction) -> CommitResult:
        offset, changes = tx.clock_offset, self._changes
        catalog = tx.catalog  # our own; a step may add what other hosts have
        self._collect()
        for step in self._steps:
            step.begin(tx)
        if not self._joined:
            for host_id, host in tx.hosts.by_id.items():
                if host_id == self._host_id or not tx.db.shared:
                    outcomes.recover(tx, host)
        for token in self._doubtful:
            outcomes.release_claim(tx, token)
        if self._failing:
            tx.numbers(1)  # only a real write shows that the store works again
        stored = outcomes.record_reports(tx, changes.reports)
        accepted = set(map(id, stored))
        refused = [each for each in changes.reports if id(each) not in accepted]
        outcomes.record_outcomes(tx, changes.outcomes)
        outcomes.release(tx, changes.released)
        background.record(tx, changes.background)
        settle(tx)
        for step in self._steps:
            step.before_claim(tx)
            settle(tx)
        demand, claim = self._channel.demand(), None
        self._claim_at = math.inf
        if demand:
            claim = self._claimer.claim(tx, demand)
            self._doubtful += [ticket.token for ticket in claim.tickets[:1]]
            self._claim_at, self._backlog = claim.again_at - offset, claim.waiting > 0
            settle(tx)
        for step in self._steps:
            step.after_claim(tx)
        return CommitResult(
            catalog,
            claim,
            demand,
            offset,
            stored,
            refused,
            cancelling=set(tx.host.cancelling),
            recalled=set(tx.host.recalled),
            cancelling_background=set(tx.host.cancelling_background),
        )

    def _collect(self) -> None:
        self._changes.extend(self._channel.take())
        self._calls.pending += self._changes.calls
        self._changes.calls = []

    def _fail(self, error: StoreError | OSError) -> None:
        """Outcomes are kept for the next try; files stay where they are; callers are told."""
        if not self.problem:
            self._log.error("the store cannot be written; intake is paused", error=str(error))
        self.problem, self._failing = str(error), True
        self._pause = min(self._pause * 2 + 0.02, _LONGEST_PAUSE)
        self._collect()
        self._changes.reports = _latest(self._changes.reports)
        self._calls.refuse(StoreError(f"the store cannot be written: {error}"))
        for step in self._steps:
            step.failed()
        if self._db:
            self._db.close()
            self._db = None


def _latest(reports: list[ProgressReport]) -> list[ProgressReport]:
    """One for each job, so that a long outage piles up none."""
    merged: dict[int, ProgressReport] = {}
    for each in reports:
        if older := merged.get(each.ticket.seq):
            each.output = each.output or older.output
            each.progress = each.progress or older.progress
            each.saved = each.saved or older.saved
        merged[each.ticket.seq] = each
    return list(merged.values())


def _raise(error: BaseException) -> None:
    raise error
