"""Hears of other hosts' commits and of jobs sent by SQL, in the heartbeat's thread."""

import math
from collections.abc import Callable

from workerd.linux.fence import now
from workerd.store.cluster import leases, notify
from workerd.store.cluster.heartbeat_connection import HeartbeatConnection

_POLL_WITHOUT_NOTIFICATIONS = 0.025
_SHORTEST_POLL = 0.005
_WAKES_A_SECOND = 200  # of all hosts together, for commits that may not concern them
_BURST = 10


class Listener:
    def __init__(
        self, host_id: str, wake_writer: Callable[[], object], awaits_ends: Callable[[], bool]
    ) -> None:
        self._host_id = host_id
        self._wake_writer = wake_writer
        self._awaits_ends = awaits_ends
        self.inbox_hints = 1  # goes up whenever the inbox may have new jobs; the writer reads it
        self._announcement = 0
        self._polled_at = -math.inf
        self._inbox_notified_at = -math.inf
        self._wake_owed = False
        self._wake_after = 0.0

    def listen(self, connection: HeartbeatConnection, hosts: int) -> float:
        """Returns when to call it again, if nothing arrives before."""
        if now() >= self._next_poll(connection):
            self._poll(connection)
        for words in connection.notifications():
            self._hear(words)
        return min(self._next_poll(connection), self._wake_if_owed(hosts))

    def _next_poll(self, connection: HeartbeatConnection) -> float:
        # Jobs that came just after a notification sent none, and may commit at any later time.
        longest = leases.RENEWAL if connection.listening else _POLL_WITHOUT_NOTIFICATIONS
        period = max((now() - self._inbox_notified_at) / 4, _SHORTEST_POLL)
        return self._polled_at + min(period, longest)

    def _poll(self, connection: HeartbeatConnection) -> None:
        self._polled_at = now()
        announcement, inbox_has_jobs = connection.poll()
        if inbox_has_jobs:
            self.inbox_hints += 1
            self._wake_writer()
        if announcement != self._announcement:
            self._announcement = announcement
            self._wake_owed = True

    def _hear(self, words: list[str]) -> None:
        if words[:1] == [self._host_id]:  # our own commit
            return
        if words == [notify.INBOX]:
            self.inbox_hints += 1
            self._inbox_notified_at = now()
            self._polled_at = now()  # the writer looks, which is as good
            self._wake_writer()
        elif self._host_id in words or notify.CANCELS in words or notify.SCHEDULES in words:
            self._wake_writer()
        elif notify.WORK in words or (notify.ENDS in words and self._awaits_ends()):
            self._wake_owed = True

    def _wake_if_owed(self, hosts: int) -> float:
        """Each wake costs a turn at the lock, so they are rationed. Returns when to look again."""
        if not self._wake_owed:
            return math.inf
        if now() < self._wake_after:
            return self._wake_after
        gap = hosts / _WAKES_A_SECOND
        self._wake_owed = False
        self._wake_after = max(self._wake_after, now() - _BURST * gap) + gap
        self._wake_writer()
        return math.inf
