"""The writer: the one thread that writes the store.

Whatever has come up since its last commit goes into the next, so batches form by themselves, and a
slow disk delays no timeout.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError, StoreFull
from workerd.master.channel import Channel, CommitResult
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.writer.calls import SHORT_OF_SPACE, Calls
from workerd.master.writer.chores import StoredChores
from workerd.master.writer.cycles import Cycles
from workerd.master.writer.head_start import HeadStart
from workerd.master.writer.intake import Intake
from workerd.master.writer.isolation import Isolation
from workerd.master.writer.job_steps import JobSteps
from workerd.master.writer.no_intake import NoIntake
from workerd.master.writer.outcomes import Outcomes
from workerd.master.writer.part import Part, is_outage
from workerd.master.writer.wakeups import Cause, Wakeups
from workerd.store import open_database
from workerd.store.db.database import Database
from workerd.store.jobs import outcomes
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.claim import Claimer
from workerd.store.jobs.transaction import Transaction

_LONGEST_PAUSE = 0.5


class Parts(NamedTuple):
    """Those that the writer also uses between transactions, and the others."""

    intake: Intake | NoIntake
    calls: Calls
    job_steps: JobSteps
    others: list[Part]


class Writer:
    def __init__(
        self,
        db: Database,
        catalog: Catalog,
        host_id: str,
        channel: Channel,
        parts: Parts,
        loop: Loop,
        log: Log,
        deliver: Callable[[CommitResult], None],
    ) -> None:
        self.catalog = catalog  # the loop replaces it at a reload
        self.problem = ""  # stays until the jobs that the store refused are in
        self._failing = False
        self.busy_since: float | None = None
        self.stopping = False
        self.refusals: Counter[tuple[str, str]] = Counter()  # by verb and outcome
        self._db: Database | None = db
        self._host_id = host_id
        self._channel = channel
        self._loop = loop
        self._log = log
        self._intake, self._calls, self._job_steps, others = parts
        self._wakeups = Wakeups(channel, self._intake.fileno())
        self._head_start = HeadStart(channel, loop, deliver)
        self._outcomes = Outcomes()
        self._parts: list[Part] = [self._outcomes, self._intake, self._head_start, self._calls]
        self._parts += [*others, Cycles(), StoredChores(), self._job_steps]
        self._isolation = Isolation(catalog.state)
        for part in self._parts:
            part.isolation = self._isolation
        self._backlog = True  # jobs were left waiting for a worker
        self._deliver = deliver
        self._claimer = Claimer()
        self._joined = False
        self._doubtful: list[int] = []  # the tokens of claims whose commit failed
        self._claim_at = math.inf
        self._pause = 0.0
        self.thread = threading.Thread(target=self._run, name="writer", daemon=True)

    def add_part(self, part: Part) -> None:
        """From the loop, so it may join in mid-transaction."""
        self._parts = [*self._parts, part]

    def _run(self) -> None:
        try:
            self._serve()
        except BaseException as error:  # a fault of ours: better to be restarted than to limp on
            self._loop.call(partial(_raise, error))

    def _serve(self) -> None:
        causes = [Cause.BELL]
        while True:
            self.busy_since = time.monotonic()
            stopping = self.stopping
            self._work(is_asked=Cause.BELL in causes or stopping)
            self.busy_since = None
            if stopping and not self._outcomes.waiting:
                break
            causes = self._sleep()
        if not self._failing:
            self._cycle()  # settles what the last one left owing
            if self._db:
                self._db.close()

    def _work(self, is_asked: bool) -> None:
        takes_files = not (self._failing or self._is_short_of_space)
        has_files = takes_files and self._intake.prepare()
        if has_files and not is_asked and not self._backlog:
            self._offer_head_start()
        if is_asked or has_files or not takes_files or self._wait_without_files() <= 0:
            self._cycle()

    def _sleep(self) -> list[Cause]:
        if self._failing:
            time.sleep(self._pause)
            return self._wait_for(0)
        seconds = self._wait_without_files()
        if self._is_short_of_space:
            return self._wait_for(min(seconds, _LONGEST_PAUSE), for_files=False)
        until = time.monotonic() + min(seconds, self._intake.wait())
        while True:
            causes = self._wait_for(until - time.monotonic())
            if causes != [Cause.STEPS] or time.monotonic() >= until:
                return causes
            if not self._store_steps_alone():
                return causes

    def _wait_for(self, seconds: float, for_files: bool = True) -> list[Cause]:
        causes = self._wakeups.wait(seconds, for_files)
        if Cause.STEPS in causes:
            self._job_steps.collect()
        return causes

    @property
    def _is_short_of_space(self) -> bool:
        return self._db is not None and self._db.short_of_space

    def _offer_head_start(self) -> None:
        db, catalog = self._db, self.catalog
        if self._isolation.searching:
            return
        if db and not db.shared and (job := self._intake.lone_job(catalog)):
            self._head_start.offer(db, catalog, job)

    def _wait_without_files(self) -> float:
        """Seconds until a transaction is needed."""
        if self._isolation.searching:
            return 0
        waits = [part.wait() for part in self._parts if part is not self._intake]
        return min(self._claim_at - time.monotonic(), *waits)

    def _cycle(self) -> None:
        self._collect()
        self._calls.prepare(self.catalog)
        try:
            self._db = self._db or open_database(self.catalog, write=True, create=not self._joined)
            with self._db.writing() as now:
                tx = Transaction(self._db, self.catalog, now, self._host_id)
                result = self._transact(tx)
                tx.close()
        except Exception as error:
            self._recover_from(error)
            return
        self._joined, self._doubtful = True, []
        self._isolation.committed()
        if result.claim and result.claim.tickets:
            self._channel.count_delivery()
        if result:
            self._loop.call(partial(self._deliver, result))
        for part in self._parts:
            part.committed()
        for event in tx.events:
            self._log.event(*event)
        if tx.refusals:
            self.refusals.update(tx.refusals)
        self._failing, self._pause = False, 0
        if self._is_short_of_space:
            if not self.problem:
                self._log.error(SHORT_OF_SPACE)
            self.problem = SHORT_OF_SPACE
        elif self.problem and not self._intake.backed_up:
            self._log.info("the store works again")
            self.problem = ""

    def _store_steps_alone(self) -> bool:
        """Most steps of jobs only add a row, which needs none of a transaction's other work.

        Returns whether none is left.
        """
        if self._job_steps.changes_jobs or not self._db:
            return False
        self.busy_since = time.monotonic()
        try:
            with self._db.writing() as now:
                tx = Transaction(self._db, self.catalog, now, self._host_id)
                self._job_steps.before_claim(tx)
        except Exception as error:
            self._recover_from(error)
            return False
        self._isolation.committed()
        self._job_steps.committed()
        self.busy_since = None
        return self._job_steps.wait() > 0

    def _recover_from(self, error: Exception) -> None:
        if is_outage(error) or isinstance(error, OSError):
            self._isolation.interrupted()
            self._fail(error)
            return
        # A head start is in every transaction, even in those that have no unit.
        if self._isolation.narrow(error) or self._head_start.give_up():
            cause = f"{type(error).__name__}: {error}"[:500]
            self._log.warning("a transaction was spoilt; looking for the cause", error=cause)
        elif isinstance(error, StoreError):
            self._fail(error)
            return
        else:
            raise error
        for part in self._parts:
            part.failed()
        self._channel.ring()

    def _transact(self, tx: Transaction) -> CommitResult:
        offset = tx.clock_offset
        catalog = tx.catalog  # our own; a part may add what other hosts have
        self._collect()
        for token in self._doubtful:
            outcomes.release_claim(tx, token)
        for part in self._parts:
            part.begin(tx)
        if not self._joined:
            for host_id, host in tx.hosts.by_id.items():
                if host_id == self._host_id or not tx.db.shared:
                    outcomes.recover(tx, host)
        if self._failing:
            tx.numbers(1)  # only a real write shows that the store works again
        settle(tx)
        for part in self._parts:
            part.before_claim(tx)
            settle(tx)
        demand, claim = self._channel.demand(), None
        self._claim_at = math.inf
        if demand and not self._outcomes.behind and all(p.allows_claims() for p in self._parts):
            claim = self._claimer.claim(tx, demand)
            self._doubtful += [ticket.token for ticket in claim.tickets[:1]]
            self._claim_at, self._backlog = claim.again_at - offset, claim.left_waiting
            settle(tx)
        for part in self._parts:
            part.after_claim(tx)
        return CommitResult(
            catalog,
            claim,
            offset,
            self._outcomes.stored,
            self._outcomes.refused,
            cancelling=set(tx.host.cancelling),
            recalled=set(tx.host.recalled),
            cancelling_background=set(tx.host.cancelling_background),
        )

    def _collect(self) -> None:
        changes = self._channel.take()
        self._calls.add(changes.calls)
        changes.calls = []
        self._outcomes.waiting.extend(changes)

    def _fail(self, error: Exception) -> None:
        """Outcomes are kept for the next try; files stay where they are; callers are told."""
        if not self.problem:
            self._log.error("the store cannot be written; intake is paused", error=str(error))
        # The next try has the reserve and no files, so a cancel or a resume may well fit.
        calls_go_again = isinstance(error, StoreFull) and not self._failing
        self.problem, self._failing = str(error), True
        self._pause = min(self._pause * 2 + 0.02, _LONGEST_PAUSE)
        self._collect()
        if not calls_go_again:
            self._calls.refuse(StoreError(f"the store cannot be written: {error}"))
        for part in self._parts:
            part.failed()
        if self._db and not self._db.shared:  # PostgreSQL replaces its own connection
            self._db.close()
            self._db = None


def _raise(error: BaseException) -> None:
    raise error
