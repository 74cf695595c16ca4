"""This daemon's part in a cluster. Only a catalog with `store:` imports it."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.json import encode

from workerd.core.catalog import Catalog
from workerd.core.errors import StoreUnreachable, WorkerdError
from workerd.core.validate import Validator
from workerd.linux.fence import Fence
from workerd.master.channel import Channel, CommitResult
from workerd.master.cluster.heartbeat import Heartbeat
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.pools.dispatch import Dispatcher
from workerd.master.writer.step import Step
from workerd.master.writer.waits import Waits
from workerd.store import sqlite_path
from workerd.store.cluster import inbox, leases, notify
from workerd.store.cluster.shared_catalogs import SharedCatalogs
from workerd.store.db.database import Database
from workerd.store.db.postgres.database import Postgres
from workerd.store.jobs.transaction import Transaction

_TIDY_PERIOD = 60.0


def check_nothing_left(catalog: Catalog) -> None:
    if os.path.exists(old := sqlite_path(catalog)):
        raise WorkerdError(
            f"the jobs in {old} would be left behind; move them to PostgreSQL with "
            "`workerd migrate-store`, or move that file away"
        )


def check_store(catalog: Catalog, db: Database) -> None:
    """A wrong password or a newer format stops the start. A server that is down does not."""
    check_nothing_left(catalog)
    try:
        with db.reading():
            pass
    except StoreUnreachable:
        pass


class Cluster(Step):
    """As a step it runs in the writer's thread; `start`, `deliver` and `stop` run in the loop's."""

    def __init__(
        self,
        catalog: Catalog,
        host_id: str,
        fence: Fence,
        loop: Loop,
        log: Log,
        metrics: Metrics,
        channel: Channel,
        dispatcher: Dispatcher,
        waits: Waits,
    ) -> None:
        self._loop, self._log, self._metrics, self._dispatcher = loop, log, metrics, dispatcher
        self._spool, self._fence = catalog.spool, fence
        self._heartbeat = Heartbeat(
            catalog.store, host_id, fence, channel.ring, self._writer, lambda: waits.waiting
        )
        self.open = True  # to jobs from SQL
        self._shared_catalogs = SharedCatalogs()
        self._db: Database | None = None
        self._validated: Catalog | None = None
        self._tidy_at = 0.0
        self._rejected = 0
        self._term = self._term_told = 0  # the writer's: of this transaction, and told to the loop
        self._pool_term = 0  # the loop's: the one that the pool's jobs were claimed in
        dispatcher.suspended = True

    # In the loop

    def start(self, status: Callable[[], dict[str, Any]]) -> None:
        self._status = status
        self._pulse()
        self._heartbeat.thread.start()

    def stop(self) -> None:
        self._heartbeat.stop()

    @property
    def problem(self) -> str:
        if self._heartbeat.lease()[1] < leases.GIVE_UP - leases.FROZEN and self._term_told:
            return self._heartbeat.problem or "the lease is not being renewed"
        return self._heartbeat.problem

    def deliver(self, delivery: CommitResult) -> None:
        self._guard()
        self._dispatcher.deliver(delivery)

    def _pulse(self) -> None:
        if self._heartbeat.replaced:
            raise WorkerdError(
                f"another daemon uses a copy of the spool {self._spool}; remove .claimed/home "
                "from the copy, so that each has its own identity"
            )
        self._guard()
        status = self._status()
        del status["lingering"]
        self._heartbeat.report = encode(status).decode()
        left = self._heartbeat.lease()[1]
        self._loop.later(min(left, leases.RENEWAL) if left > 0 else leases.RENEWAL, self._pulse)

    def _guard(self) -> None:
        term, left = self._heartbeat.lease()
        if not self._dispatcher.suspended and (left <= 0 or term != self._pool_term):
            self._log.error("the lease has lapsed; this host ends its jobs, for others to run")
            self._dispatcher.suspend()
            self._fence.set_pool_term(0)

    def _resume(self, term: int) -> None:
        """It comes after every ticket of an earlier term, so none of those can start."""
        self._guard()
        current, left = self._heartbeat.lease()
        if term == current and left > 0:
            self._fence.set_pool_term(term)
            self._pool_term, self._dispatcher.suspended = term, False
            self._dispatcher.urgent = True

    # In the heartbeat's thread

    def _writer(self) -> str:
        return self._db.writer if isinstance(self._db, Postgres) else ""

    # In the writer's thread

    def wait(self) -> float:
        return 0 if self.open and self._heartbeat.inbox else super().wait()

    def begin(self, tx: Transaction) -> None:
        self._db = tx.db
        term, left = self._heartbeat.lease()
        self._term = term if left > 0 else 0
        self._shared_catalogs.join(tx)

    def before_claim(self, tx: Transaction) -> None:
        heartbeat = self._heartbeat
        if expired_before := heartbeat.expired_before:
            heartbeat.expired_before = 0
            leases.take_over(tx, expired_before)
        if self._term and time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_PERIOD
            leases.forget_old(tx)
        if self.open and heartbeat.inbox:
            if tx.catalog is not self._validated:
                self._validated, self._validator = tx.catalog, Validator(tx.catalog)
            heartbeat.inbox = False
            self._rejected, more = inbox.take(tx, self._validator)
            if more:
                heartbeat.inbox = True

    def after_claim(self, tx: Transaction) -> None:
        notify.announce(tx)

    def committed(self) -> None:
        if self._rejected:
            self._metrics.rejected += self._rejected
            self._rejected = 0
        if self._term > self._term_told:
            self._term_told = self._term
            self._loop.call(partial(self._resume, self._term))

    def failed(self) -> None:
        self._rejected = 0
        self._shared_catalogs.forget()
