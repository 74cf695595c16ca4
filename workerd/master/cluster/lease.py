"""This host's lease. The heartbeat's thread keeps it; other threads read `state` and `expiry`."""

import math

from msgspec import Struct

from workerd.linux.fence import Fence, now
from workerd.store.cluster import leases
from workerd.store.cluster.heartbeat_connection import HeartbeatConnection, Renewal


class LeaseState(Struct, frozen=True):
    number: int = 0  # goes up with every break in the lease
    renewed_at: float = -math.inf  # by this host's clock
    ends_at: float = -math.inf  # when this host must have ended its jobs
    server: float = 0.0

    def seconds_left(self) -> float:
        return self.ends_at - now()

    def current_number(self) -> int:
        """0 while no job may run here."""
        return self.number if self.seconds_left() > 0 else 0


class Replaced(Exception):
    """Another daemon has taken this one's identity."""


class Lease:
    def __init__(self, seconds: float, fence: Fence) -> None:
        self._seconds = seconds
        self._fence = fence
        self.state = LeaseState()
        self.expiry: leases.Expiry | None = None  # the latest finding of a dead host
        self.other_hosts = 0
        # By the server's clock:
        self._held_since = math.inf
        self._steady_since = 0.0
        self._last = Renewal(at=0.0, server=0.0)

    def renew(self, connection: HeartbeatConnection, writer: str, report: str) -> None:
        asked_at = now()
        renewal = connection.renew(writer, report)
        unbroken = renewal is not None and self.state.seconds_left() > 0
        renewal = renewal or connection.acquire(writer, report, self._held_since)
        if renewal is None:
            self.state = LeaseState(self.state.number)
            raise Replaced
        number = self.state.number if unbroken else self.state.number + 1
        ends_at = asked_at + self._seconds - leases.MARGIN
        self._fence.set_lease(number, ends_at)  # first: no job may start under one that it lacks
        self.state = LeaseState(number, asked_at, ends_at, renewal.server)
        self._note(renewal)

    def _note(self, renewal: Renewal) -> None:
        """After a failover, an outage or a step of the clock, others' renewals are no guide."""
        gap = abs(renewal.at - self._last.at)
        if gap > leases.FROZEN or renewal.server != self._last.server:
            self._steady_since = renewal.at
        self._held_since = min(self._held_since, renewal.at)
        self._last = renewal

    def look_for_dead_hosts(self, connection: HeartbeatConnection) -> None:
        """It follows a renewal, whose time it goes by."""
        expiry = leases.Expiry(self._last.server, self._steady_since, self._last.at)
        survey = connection.survey(expiry)
        self.other_hosts = survey.other_hosts
        if survey.needs_takeover:
            self.expiry = expiry
