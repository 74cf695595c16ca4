"""Which daemons are alive, by the database's clock. Renewing a lease needs no turn at the lock."""

from typing import Any

import msgspec

from workerd.core.events import WARNING, Event
from workerd.core.record import rfc3339
from workerd.store.db.database import Database
from workerd.store.db.postgres.names import LOCK, NOW
from workerd.store.jobs import outcomes
from workerd.store.jobs.transaction import Transaction

RENEWAL = 1.0  # seconds between two
GIVE_UP = 10.0  # with no renewal for this long, a host ends its own jobs
LEASE = 12.0  # ... and after this long, others take them
FROZEN = 4.0  # ... but it loses the lock, if it holds that, after this long
AWAY = 600.0  # for this long a host that is down is expected back
HEARTBEAT = "workerd heartbeat"  # the label of the connections that renew

RENEW = (
    f"UPDATE workerd.leases SET seen_at = {NOW}, writer = ?, report = ? "
    "WHERE home = ? AND daemon = ? RETURNING seen_at"
)
# The last parameter says whether to take the lease from an earlier run of this daemon.
ACQUIRE = (
    "INSERT INTO workerd.leases AS old (seen_at, writer, report, home, daemon) "
    f"VALUES ({NOW}, ?, ?, ?, ?) ON CONFLICT (home) DO UPDATE SET daemon = excluded.daemon, "
    "seen_at = excluded.seen_at, writer = excluded.writer, report = excluded.report "
    "WHERE old.daemon = '' OR ? = 1 RETURNING seen_at"
)
SURRENDER = "UPDATE workerd.leases SET daemon = '' WHERE home = ? AND daemon = ?"
# How many hosts there are, and whether one has expired or holds jobs with no lease.
SURVEY = (
    "SELECT count(*), bool_or(seen_at < ?) OR EXISTS (SELECT FROM workerd.hosts WHERE busy = 1 "
    "AND home NOT IN (SELECT home FROM workerd.leases WHERE daemon <> '')) "
    "FROM workerd.leases WHERE daemon <> ''"
)
# PostgreSQL's own timeouts would not tell a frozen host from one at work on a large batch, and do
# not cover a client that stops in the middle of a message.
# A renewal that is stuck halfway goes too, since a takeover would wait for its row.
EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND xact_start IS NOT NULL AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '{FROZEN}s'
    AND (application_name = '{HEARTBEAT}' OR pid IN (
        SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND (classid, objid, objsubid) = (0, {LOCK}, 1)
    ))
    AND NOT EXISTS (
        SELECT FROM workerd.leases WHERE writer = application_name AND seen_at > {NOW} - {FROZEN}
    )
"""


def take_over(tx: Transaction, expired_before: float) -> None:
    """Take back what dead hosts hold. A late renewal waits for this commit, and then fails."""
    revoke = "UPDATE leases SET daemon = '' WHERE daemon <> '' AND seen_at < ? AND home <> ?"
    tx.db.run(revoke, expired_before, tx.host_id)
    alive = {
        tx.host_id,
        *(host_id for (host_id,) in tx.db.rows("SELECT home FROM leases WHERE daemon <> ''")),
    }
    for host_id, host in tx.hosts.by_id.items():
        held = sum(map(len, host.held.values()))
        if host_id not in alive and (held or host.background):
            fields = {"host": host.name, "jobs": held}
            tx.events.append(Event(WARNING, "a host is gone; its jobs are taken back", fields))
            outcomes.recover(tx, host)


def forget_old(tx: Transaction) -> None:
    """A spool's bookmarks and replies are kept for as long as anything else is."""
    gone = "SELECT home FROM leases WHERE daemon = '' AND seen_at < ?"
    tx.db.run(f"DELETE FROM outlines WHERE home IN ({gone})", tx.now - AWAY)
    kept = max(tx.catalog.retention.failed, 30 * 86400)
    for table in ("hosts", "replies", "leases"):
        tx.db.run(f"DELETE FROM {table} WHERE home IN ({gone})", tx.now - kept)


def list_hosts(db: Database) -> list[dict[str, Any]]:
    """Each daemon's own status as of its last renewal, with those that went down lately."""
    with db.reading() as now:
        found = db.rows("SELECT daemon, seen_at, report FROM leases WHERE seen_at > ?", now - AWAY)
    hosts = []
    for daemon, seen_at, report in found:
        host = msgspec.json.decode(report) | {"seen_at": rfc3339(seen_at)}
        if not daemon or seen_at < now - FROZEN:
            host |= {"state": "silent" if daemon and seen_at > now - LEASE else "down"}
            host |= {"workers": []} if host["state"] == "down" else {}
        hosts.append(host)
    return sorted(hosts, key=lambda host: (host["host"], host["pid"]))
