"""All that a host's heartbeat asks of the server. None of it needs a turn at the lock."""

from msgspec import Struct

from workerd.store.cluster import leases, notify
from workerd.store.db.database import Row
from workerd.store.db.postgres import backends
from workerd.store.db.postgres.address import Address
from workerd.store.db.postgres.connection import Connection
from workerd.store.db.postgres.names import LOCK, NOW, SERVER

LABEL = "workerd heartbeat"  # how the label of each such connection begins
_PATIENCE = 4.0

# A renewal waits for no standby, so jobs run on while one is down. A failover may then lose it,
# which is why no lease runs out until the new server has been up for the whole of one.
_SETTINGS = """
    SELECT set_config('synchronous_commit', 'local', true),
        set_config('statement_timeout', '3s', true)
"""
_RENEW = f"""
    UPDATE workerd.leases SET seen_at = {NOW}, writer = ?, report = ?
    WHERE home = ? AND daemon = ? RETURNING seen_at, {SERVER}
"""
_ACQUIRE = f"""
    INSERT INTO workerd.leases AS earlier
        (seen_at, writer, report, home, daemon, seconds, has_spool)
    VALUES ({NOW}, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (home) DO UPDATE SET
        daemon = excluded.daemon, seen_at = excluded.seen_at, writer = excluded.writer,
        report = excluded.report, seconds = excluded.seconds, has_spool = excluded.has_spool
    WHERE earlier.daemon = '' OR earlier.seen_at < ?
    RETURNING seen_at, {SERVER}
"""
_SURRENDER = "UPDATE workerd.leases SET daemon = '' WHERE home = ? AND daemon = ?"
_SURVEY = f"""
    SELECT count(*) FILTER (WHERE home <> ?), bool_or({leases.EXPIRED}) OR EXISTS (
        SELECT FROM workerd.hosts
        WHERE busy = 1 AND home NOT IN (SELECT home FROM workerd.leases WHERE daemon <> '')
    )
    FROM workerd.leases WHERE daemon <> ''
"""
# PostgreSQL's own timeouts would not tell a frozen host from one at work on a large batch, and do
# not cover a client that stops in the middle of a message.
# A renewal that is stuck halfway goes too, since a takeover would wait for its row.
_EVICT_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND xact_start IS NOT NULL AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '{leases.FROZEN}s'
    AND (starts_with(application_name, '{LABEL}') OR pid IN (
        SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND (classid, objid, objsubid) = (0, {LOCK}, 1)
    ))
    AND NOT EXISTS (
        SELECT FROM workerd.leases
        WHERE writer = application_name AND seen_at > {NOW} - {leases.FROZEN}
    )
"""


class Holder(Struct, frozen=True):
    """Whose lease it is."""

    host_id: str
    daemon: str  # one run of that host's daemon
    seconds: float
    has_spool: bool


class Renewal(Struct, frozen=True):
    at: float  # by the server's clock
    server: float


class Survey(Struct, frozen=True):
    other_hosts: int
    needs_takeover: bool  # a lease has run out, or a host without one holds jobs


class HeartbeatConnection:
    def __init__(self, address: Address, holder: Holder) -> None:
        label = f"{LABEL} {holder.daemon}"
        self._holder = holder
        self._connection = Connection(address, label, _PATIENCE, prepare=True)
        backends.end_earlier(self._connection, label)
        self.listening = not self._connection.pooled  # a pooler passes no notification on
        if self.listening:
            self._connection.rows(notify.LISTEN)

    def close(self) -> None:
        self._connection.close()

    def fileno(self) -> int:
        return self._connection.fileno()

    def renew(self, writer: str, report: str) -> Renewal | None:
        """None if the lease is no longer ours."""
        rows = self._commit(_RENEW, writer, report, self._holder.host_id, self._holder.daemon)
        return Renewal(*rows[0]) if rows else None

    def acquire(self, writer: str, report: str, held_since: float) -> Renewal | None:
        """None if another daemon has renewed the lease since we first held it."""
        holder = self._holder
        terms = (holder.host_id, holder.daemon, holder.seconds, holder.has_spool)
        rows = self._commit(_ACQUIRE, writer, report, *terms, held_since)
        return Renewal(*rows[0]) if rows else None

    def surrender(self) -> None:
        self._commit(_SURRENDER, self._holder.host_id, self._holder.daemon)

    def evict_frozen(self) -> None:
        self._commit(_EVICT_FROZEN)

    def survey(self, expiry: leases.Expiry) -> Survey:
        [(others, found)] = self._commit(
            _SURVEY, self._holder.host_id, expiry.steady_since, expiry.found_at
        )
        return Survey(others, bool(found))

    def poll(self) -> tuple[int, bool]:
        """A number that changes with every announcement, and whether the inbox has jobs."""
        [(number, has_jobs)] = self._connection.rows(notify.POLL)
        return number, has_jobs

    def notifications(self) -> list[list[str]]:
        """The words of each that has come."""
        return [payload.split() for payload in self._connection.notifications()]

    def _commit(self, sql: str, *parameters: object) -> list[Row]:
        self._connection.send("BEGIN ISOLATION LEVEL READ COMMITTED")
        self._connection.send(_SETTINGS)
        self._connection.send(sql, *parameters)
        self._connection.send("COMMIT")
        rows, _ = self._connection.answers(2)
        return rows
