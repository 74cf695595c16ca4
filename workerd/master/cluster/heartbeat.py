"""A thread with a connection of its own, which keeps this host's lease and listens for work.

It alone writes its fields, and those of its `Lease` and its `Listener`.
"""

import os
import select
import threading
from collections.abc import Callable
from contextlib import closing

from workerd.core.errors import StoreError
from workerd.linux.fence import now
from workerd.master.cluster.lease import Lease, Replaced
from workerd.master.cluster.listener import Listener
from workerd.master.cluster.writer_watch import WriterWatch
from workerd.store.cluster import leases
from workerd.store.cluster.heartbeat_connection import HeartbeatConnection

_RETRY = 0.25
_STOP_PATIENCE = 2.0


class Heartbeat:
    def __init__(
        self,
        connect: Callable[[], HeartbeatConnection],
        lease: Lease,
        listener: Listener,
        writer: WriterWatch,
        wake_writer: Callable[[], object],
        report: Callable[[], str],
    ) -> None:
        """`report` gives this daemon's status, for others to show."""
        self._connect = connect
        self._lease = lease
        self._listener = listener
        self._writer = writer
        self._wake_writer = wake_writer
        self._report = report
        self.problem = ""
        self.replaced = False  # another daemon has taken this one's identity
        self._stopping = threading.Event()
        self._stop_bell = os.eventfd(0, os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Give the lease up. No job may be running here."""
        self._stopping.set()
        os.eventfd_write(self._stop_bell, 1)
        self._thread.join(_STOP_PATIENCE)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(self._connect()) as connection:
                    self._serve(connection)
            except Replaced:
                self.replaced = True
                return
            except StoreError as error:
                self.problem = str(error)
                self._stopping.wait(_RETRY)

    def _serve(self, connection: HeartbeatConnection) -> None:
        poll = select.poll()
        poll.register(self._stop_bell, select.POLLIN)
        poll.register(connection.fileno(), select.POLLIN)
        beat_at = now() + leases.RENEWAL
        self._renew(connection)  # whatever the writer does: the same outage has held it up
        while not self._stopping.is_set():
            if now() >= beat_at:
                beat_at = now() + leases.RENEWAL
                self._beat(connection)
            listen_at = self._listener.listen(connection, self._lease.other_hosts + 1)
            poll.poll(max(min(beat_at, listen_at) - now(), 0) * 1000)
        connection.surrender()

    def _beat(self, connection: HeartbeatConnection) -> None:
        # With a stuck writer the lease runs out, so that others get the jobs, if there are others.
        if self._writer.has_moved() or not self._lease.other_hosts:
            self._renew(connection)
        connection.evict_frozen()

    def _renew(self, connection: HeartbeatConnection) -> None:
        lease = self._lease
        before = (lease.state.number, lease.state.server, lease.expiry)
        try:
            lease.renew(connection, self._writer.label, self._report())
            self.problem = ""
            lease.look_for_dead_hosts(connection)
        finally:
            if (lease.state.number, lease.state.server, lease.expiry) != before:
                self._wake_writer()
