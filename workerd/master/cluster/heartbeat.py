"""A thread with a connection of its own, which keeps this host's lease and listens for news."""

import math
import os
import select
import threading
from collections.abc import Callable

from workerd.core.errors import StoreError
from workerd.linux.fence import Fence
from workerd.linux.fence import now as _now
from workerd.store.cluster import leases, notify
from workerd.store.db.database import Row
from workerd.store.db.postgres.address import settings_of
from workerd.store.db.postgres.connection import Connection

_PATIENCE = 4.0
_RETRY = 0.25
_POOLED_POLL = 0.025  # a pooler passes no notification on
_SHORTEST_POLL = 0.005
_SETTLE = 5.0  # after an outage, hosts have this long to come back before any is taken for dead
_WAKES_A_SECOND = 200  # of all hosts together, for news that may not concern them
_BURST = 10


def _commit(connection: Connection, sql: str, *parameters: object) -> list[Row]:
    connection.send("BEGIN ISOLATION LEVEL READ COMMITTED")
    connection.send(sql, *parameters)
    connection.send("COMMIT")
    return connection.answers(2)[0]


class Heartbeat:
    def __init__(
        self,
        url: str,
        host_id: str,
        fence: Fence,
        ring: Callable[[], object],
        writer: Callable[[], str],
        awaits_ends: Callable[[], bool],
    ) -> None:
        """`ring` wakes the writer; `writer` gives the label of the writer's connection."""
        self._settings, self._host_id, self._fence = settings_of(url), host_id, fence
        self._ring, self._writer, self._awaits_ends = ring, writer, awaits_ends
        self.report = ""  # this daemon's status, for others to show
        self.problem = ""
        self.replaced = False  # another daemon has taken this one's identity
        self.inbox = True  # it may have jobs
        self.expired_before = 0.0  # set while there is a dead host to take over from
        self._lease = (0, 0.0)  # its term, which changes with any break in it; and its end
        self._daemon = os.urandom(8).hex()
        self._seen_at = self._steady_since = 0.0
        self._news = 0
        self._inbox_rung = -math.inf
        self._hosts = 1
        self._wake_owed, self._wake_after = False, 0.0
        self._stop = os.eventfd(0, os.EFD_CLOEXEC)
        self._surrender = False
        self.thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def lease(self) -> tuple[int, float]:
        """Its term, and the seconds for which this host may still run jobs under it."""
        term, end = self._lease
        return term, end - _now()

    def stop(self) -> None:
        """Give the lease up. No job may be running here."""
        if self.thread.is_alive():
            self._surrender = True
            os.eventfd_write(self._stop, 1)
            self.thread.join(2)

    def _run(self) -> None:
        while not self._surrender and not self.replaced:
            try:
                connection = Connection(self._settings, leases.HEARTBEAT, _PATIENCE)
                try:
                    self._serve(connection)
                finally:
                    connection.close()
            except StoreError as error:
                self.problem = str(error)
                self._wait(_RETRY)

    def _wait(self, seconds: float, *descriptors: int) -> None:
        poll = select.poll()
        for each in (self._stop, *descriptors):
            poll.register(each, select.POLLIN)
        poll.poll(max(seconds, 0) * 1000)

    def _serve(self, connection: Connection) -> None:
        if not connection.pooled:
            connection.rows(notify.LISTEN)
        beat_at = polled = -math.inf
        self._steady_since = _now()
        while not self._surrender and not self.replaced:
            if _now() >= beat_at:
                beat_at = _now() + leases.RENEWAL
                self._beat(connection)
            if _now() >= polled + self._poll_period(connection):
                polled = _now()
                self._poll(connection)
            for payload in connection.notifications():
                self._hear(payload.split())
            polled = max(polled, self._inbox_rung)  # the writer is looking already
            again = min(beat_at, polled + self._poll_period(connection))
            self._wait(min(again, self._wake_if_owed()) - _now(), connection.fileno())
        connection.rows(leases.SURRENDER, self._host_id, self._daemon)

    def _beat(self, connection: Connection) -> None:
        asked_at, (term, _) = _now(), self._lease
        lease = (self._writer(), self.report, self._host_id, self._daemon)
        renewed = _commit(connection, leases.RENEW, *lease)
        held = renewed or _commit(connection, leases.ACQUIRE, *lease, not term)
        if not held:
            self.replaced, self._lease = True, (term, 0.0)
            return
        unbroken = renewed and self.lease()[1] > 0
        latest = (term if unbroken else term + 1, asked_at + leases.GIVE_UP)
        self._fence.set_lease(*latest)  # first: no job may start under a term that it lacks
        self._lease = latest
        self.problem, [(now,)] = "", held
        if abs(now - self._seen_at) > leases.FROZEN:  # a pause, or a step of the database's clock
            self._steady_since = _now()
        self._seen_at = now
        if not unbroken:
            self._ring()
        connection.send(leases.EVICT)
        [(self._hosts, expired)] = connection.rows(leases.SURVEY, now - leases.LEASE)
        if expired and _now() - self._steady_since >= _SETTLE:
            self.expired_before = now - leases.LEASE
            self._ring()

    def _poll_period(self, connection: Connection) -> float:
        # Jobs that came just after a notification sent none, and may commit at any later time.
        longest = _POOLED_POLL if connection.pooled else leases.RENEWAL
        return min(max((_now() - self._inbox_rung) / 4, _SHORTEST_POLL), longest)

    def _poll(self, connection: Connection) -> None:
        [(number, inbox)] = connection.rows(notify.POLL)
        if inbox:
            self.inbox = True
            self._ring()
        self._wake_owed |= number != self._news
        self._news = number

    def _hear(self, words: list[str]) -> None:
        if words == [notify.INBOX]:
            self.inbox, self._inbox_rung = True, _now()
            self._ring()
        elif words[:1] == [self._host_id]:
            pass
        elif self._host_id in words or notify.CANCELS in words:
            self._ring()
        elif notify.WORK in words or (notify.ENDS in words and self._awaits_ends()):
            self._wake_owed = True

    def _wake_if_owed(self) -> float:
        """Each wake costs a turn at the lock, so they are rationed. Returns when to look again."""
        now, gap = _now(), self._hosts / _WAKES_A_SECOND
        if self._wake_owed and now >= self._wake_after:
            self._wake_owed = False
            self._wake_after = max(self._wake_after, now - _BURST * gap) + gap
            self._ring()
        return self._wake_after if self._wake_owed else math.inf
