"""Which daemons are alive, by the database's clock, and what becomes of those that are not."""

from typing import Any

import msgspec
from msgspec import Struct

from workerd.core.catalog import Catalog
from workerd.core.events import WARNING, Event
from workerd.core.job import PENDING
from workerd.core.record import rfc3339
from workerd.store.cluster import notify, shared_catalogs
from workerd.store.db.database import Database
from workerd.store.jobs import outcomes
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.cancel import cancel_jobs
from workerd.store.jobs.transaction import Transaction

RENEWAL = 1.0  # seconds between two
MARGIN = 2.0  # a host that cannot renew ends its jobs this long before others may take them
FROZEN = 4.0  # with no renewal for this long, it loses the lock if it holds that
AWAY = 600.0  # for this long a host that is down is expected back
_SPOOL_KEPT = 30 * 86400

# Its parameters are those of an `Expiry`. No lease runs out while nobody can renew one.
EXPIRED = "greatest(seen_at, ?) + seconds < ?"
_REVOKE = f"UPDATE leases SET daemon = '' WHERE daemon <> '' AND {EXPIRED} AND home <> ?"
_LEASED = "SELECT home FROM leases WHERE daemon <> ''"
_ANY_RUNNING = "SELECT 1 FROM leases WHERE daemon <> '' AND seen_at + seconds > ?"
_FORGET_LEASES = """
    DELETE FROM leases WHERE daemon = '' AND (has_spool = 0 OR seen_at < ?)
    AND home NOT IN (SELECT home FROM hosts WHERE busy = 1)
    RETURNING home
"""
_FORGET_HOLDINGS = "DELETE FROM hosts WHERE home IN ?"
_FORGET_REPLIES = "DELETE FROM replies WHERE home IN ?"
# A schedule that ticks on each host has a row NAME@HOST for each.
_FORGET_OWN_SCHEDULES = """
    DELETE FROM schedules WHERE strpos(name, '@') > 0 AND readable_json(standing) ->> 'home' IN ?
    RETURNING (readable_json(standing) ->> 'newest_job')::bigint
"""
_SEEN_LATELY = "SELECT daemon, seen_at, seconds, report FROM leases WHERE seen_at > ?"


class Expiry(Struct, frozen=True):
    """The finding that some lease has run out. It holds only on the server that gave it."""

    server: float
    steady_since: float  # the server has been seen to take renewals ever since
    found_at: float


def take_over(tx: Transaction, expiry: Expiry) -> None:
    """Take back what dead hosts hold. A late renewal waits for this commit, and then fails."""
    tx.db.run(_REVOKE, expiry.steady_since, expiry.found_at, tx.host_id)
    alive = {host_id for (host_id,) in tx.db.rows(_LEASED)} | {tx.host_id}
    for host_id, host in tx.hosts.by_id.items():
        held = sum(map(len, host.held.values()))
        if host_id not in alive and (held or host.background):
            fields = {"host": host.name, "jobs": held}
            tx.events.append(Event(WARNING, "a host is gone; its jobs are taken back", fields))
            outcomes.recover(tx, host)


def forget_gone(tx: Transaction) -> None:
    """A spool's bookmarks and replies are kept for as long as anything else is.

    A host without a spool never comes back under its id, so it goes as soon as it holds nothing.
    """
    kept = max(tx.catalog.retention.failed, _SPOOL_KEPT)
    if gone := [host_id for (host_id,) in tx.db.rows(_FORGET_LEASES, tx.now - kept)]:
        tx.db.run(_FORGET_HOLDINGS, gone)
        tx.db.run(_FORGET_REPLIES, gone)
        # No other host would run their last ticks.
        ticks = tx.load(seq for (seq,) in tx.db.rows(_FORGET_OWN_SCHEDULES, gone) if seq)
        cancel_jobs(tx, [job for job in ticks if job.state in PENDING])
    shared_catalogs.forget_gone(tx.db, tx.now, AWAY)


def leave(db: Database, catalog: Catalog) -> None:
    """Have this host forgotten at once, now that it has given up its lease."""
    with db.writing() as now:
        tx = Transaction(db, catalog, now)
        shared_catalogs.SharedCatalogs().join(tx)
        forget_gone(tx)
        settle(tx)
        notify.announce(tx)
        tx.close()


def any_running(db: Database, now: float) -> bool:
    return bool(db.rows(_ANY_RUNNING, now))


def missing_code(db: Database, now: float, task: str) -> dict[str, str]:
    """By host, why it cannot load this task. Those that can are left out."""
    found = db.rows(_SEEN_LATELY, now - AWAY)
    reports = [msgspec.json.decode(report) for daemon, _, _, report in found if daemon]
    return {
        report["host"]: report["missing_code"][task]
        for report in reports
        if task in report.get("missing_code", ())
    }


def list_hosts(db: Database) -> list[dict[str, Any]]:
    """Each daemon's own status as of its last renewal, with those that went down lately."""
    with db.reading() as now:
        found = db.rows(_SEEN_LATELY, now - AWAY)
    hosts = []
    for daemon, seen_at, seconds, report in found:
        host = msgspec.json.decode(report) | {"seen_at": rfc3339(seen_at)}
        if not daemon or seen_at + seconds <= now:
            host |= {"state": "down", "pools": {}, "workers": [], "background": []}
        elif seen_at + FROZEN < now:
            host |= {"state": "silent"}
        hosts.append(host)
    return sorted(hosts, key=lambda host: (host["host"], host["pid"]))
