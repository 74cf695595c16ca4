"""Run an operator's action where no daemon does. Chores that it leaves wait for a daemon."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from workerd.core.catalog import Catalog
from workerd.store.actions import ACTIONS, act_on_some
from workerd.store.cluster import notify
from workerd.store.cluster.shared_catalogs import SharedCatalogs
from workerd.store.db.database import Database
from workerd.store.jobs import outcomes
from workerd.store.jobs.after_end import settle
from workerd.store.jobs.transaction import Transaction


def act_alone(db: Database, catalog: Catalog, op: str, args: dict[str, Any]) -> Any:
    if "ids" not in args:
        with _transaction(db, catalog) as tx:
            return ACTIONS[op](tx, **args)
    answer = ids = None
    while ids != []:
        with _transaction(db, catalog) as tx:
            answer, ids = act_on_some(tx, op, args, answer, ids)
    return answer


@contextmanager
def _transaction(db: Database, catalog: Catalog) -> Iterator[Transaction]:
    with db.writing() as now:
        tx = Transaction(db, catalog, now)
        if db.shared:
            SharedCatalogs().join(tx)
        else:
            for host in tx.hosts.by_id.values():
                outcomes.recover(tx, host)
        settle(tx)
        yield tx
        settle(tx)
        if tx.ends:
            from workerd.store.alerts import incidents, table

            alerts = table.Alerts(tx)
            incidents.record(tx, alerts)
            alerts.save()
        if db.shared:
            notify.announce(tx)
        tx.close()
