"""This daemon's part in a cluster, as the loop sees it. Only a catalog with `store:` imports it."""

import os
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from msgspec.json import encode

from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError, WorkerdError
from workerd.linux.fence import Fence, now
from workerd.master.channel import Channel
from workerd.master.cluster import writer_parts
from workerd.master.cluster.guard import LeaseGuard
from workerd.master.cluster.heartbeat import Heartbeat
from workerd.master.cluster.lease import Lease
from workerd.master.cluster.listener import Listener
from workerd.master.cluster.reconcile import Reconcile
from workerd.master.cluster.writer_watch import WriterWatch
from workerd.master.loop import Loop
from workerd.master.monitoring.log import Log
from workerd.master.monitoring.metrics import Metrics
from workerd.master.pools.dispatch import Dispatcher
from workerd.master.writer.part import Part
from workerd.master.writer.waits import Waits
from workerd.master.writer.writer import Writer
from workerd.store import sqlite_left_behind
from workerd.store.cluster import leases
from workerd.store.cluster.heartbeat_connection import HeartbeatConnection, Holder
from workerd.store.db.database import Database
from workerd.store.db.postgres.database import Postgres

_LEAVING_PATIENCE = 5.0


class Cluster:
    """Its own fields are the loop's. `parts` are for the writer, and `deliver` for its results."""

    def __init__(
        self,
        catalog: Catalog,
        db: Database,
        host_id: str,
        fence: Fence,
        loop: Loop,
        log: Log,
        metrics: Metrics,
        channel: Channel,
        dispatcher: Dispatcher,
        waits: Waits,
    ) -> None:
        assert isinstance(db, Postgres)
        _check_store(catalog, db)
        self._catalog = catalog
        self._db = db
        self._loop = loop
        self._metrics = metrics
        self._channel = channel
        self._holder = Holder(host_id, os.urandom(8).hex(), catalog.lease, bool(catalog.spool))
        self._lease = Lease(catalog.lease, fence)
        self._listener = Listener(host_id, channel.ring, lambda: waits.waiting)
        self._guard = LeaseGuard(self._lease, fence, dispatcher, loop, log)
        self._heartbeat: Heartbeat | None = None
        self._report = ""
        self._draining = threading.Event()
        self.deliver = self._guard.deliver
        self.parts: list[Part] = [
            writer_parts.Resumption(self._lease, self._in_loop(self._guard.resume)),
            Reconcile(self._in_loop(self._guard.disown), channel.ring),
            writer_parts.Takeover(self._lease, db),
            writer_parts.Inbox(self._listener, self._takes_jobs, self._count_rejected),
            writer_parts.Sharing(),
        ]

    def start(self, status: Callable[[], dict[str, Any]], writer: Writer) -> None:
        self._heartbeat = Heartbeat(
            partial(HeartbeatConnection, self._db.address, self._holder),
            self._lease,
            self._listener,
            WriterWatch(writer, self._db),
            self._channel.ring,
            lambda: self._report,
        )
        self._pulse(self._heartbeat, status)
        self._heartbeat.start()

    def drain(self) -> None:
        """Leave the jobs that are sent by SQL to other hosts."""
        self._draining.set()

    def stop(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
        if self._heartbeat and not self._catalog.spool:
            leaving = threading.Thread(target=self._leave, daemon=True)  # the server may hang
            leaving.start()
            leaving.join(_LEAVING_PATIENCE)

    def _leave(self) -> None:
        """If this fails, another host does the same within a minute."""
        db = Postgres(self._catalog.store, write=True, create=False)
        with suppress(StoreError), closing(db):
            leases.leave(db, self._catalog)

    @property
    def problem(self) -> str:
        if self._heartbeat and self._heartbeat.problem:
            return self._heartbeat.problem
        state = self._lease.state
        if state.number and now() - state.renewed_at > leases.FROZEN:
            return "the lease is not being renewed"
        return ""

    def _pulse(self, heartbeat: Heartbeat, status: Callable[[], dict[str, Any]]) -> None:
        if heartbeat.replaced:
            raise WorkerdError(
                f"another daemon uses a copy of the spool {self._catalog.spool}; remove "
                ".claimed/home from the copy, so that each has its own identity"
            )
        self._guard.check()
        report = status()
        del report["lingering"]
        self._report = encode(report).decode()
        left = self._lease.state.seconds_left()
        pause = left if 0 < left < leases.RENEWAL else leases.RENEWAL
        self._loop.later(pause, partial(self._pulse, heartbeat, status))

    # For the parts, in the writer's thread

    def _in_loop(self, function: Callable[..., object]) -> Callable[..., object]:
        return lambda *arguments: self._loop.call(partial(function, *arguments))

    def _takes_jobs(self) -> bool:
        return not self._draining.is_set()

    def _count_rejected(self, count: int) -> None:
        self._metrics.rejected += count


def _check_store(catalog: Catalog, db: Postgres) -> None:
    """A wrong password or a newer format stops the start. A server that is down does not."""
    if problem := sqlite_left_behind(catalog):
        raise WorkerdError(
            f"{problem}; move them to PostgreSQL with `workerd migrate-store`, or move that file "
            "away"
        )
    db.check()
