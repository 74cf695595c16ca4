"""The alerts table: a row for each thing that is wrong, so it is as small as the catalog."""

import math
from collections import defaultdict

import msgspec

from workerd.core.alert_text import message_for
from workerd.core.alerts import Alert, Kind
from workerd.store.alerts import outbox
from workerd.store.db.database import Database
from workerd.store.jobs.transaction import Transaction

_TOGETHER = 1.0  # seconds; alerts that are due so close to each other share a message
_ALL = "SELECT name, standing FROM alerts ORDER BY name"
_REPLACE = "ON CONFLICT (name) DO UPDATE SET standing = excluded.standing"
_REMOVE = "DELETE FROM alerts WHERE name IN ?"
_decode = msgspec.json.Decoder(Alert).decode


def open_alerts(db: Database) -> list[Alert]:
    return [alert for _, text in db.rows(_ALL) if (alert := _decode(text)).is_open]


class Alerts:
    """All of them, for one transaction. `save` writes those that have changed."""

    def __init__(self, tx: Transaction) -> None:
        assert tx.catalog.notify
        self.settings = tx.catalog.notify
        self._tx = tx
        self._stored: dict[str, str] = dict(tx.db.rows(_ALL))
        self.by_key = {key: _decode(text) for key, text in self._stored.items()}

    def find(self, kind: Kind, name: str) -> Alert | None:
        return self.by_key.get(Alert(kind, name, self._tx.catalog.host).key)

    def about(self, kind: Kind, name: str, task_name: str = "") -> Alert:
        """The alert to change. If nobody wants to hear of it, it is one that is not kept."""
        catalog = self._tx.catalog
        alert = Alert(kind, name, catalog.host)
        task = catalog.tasks.get(task_name)
        if kind.event in self.settings.events and (task is None or task.notify):
            alert = self.by_key.setdefault(alert.key, alert)
            alert.host = catalog.host
            alert.mail = tuple(task.mail) if task else ()
        return alert

    def tell(self) -> float:
        """Make the messages that are due. Returns when the next one is."""
        tx, settings = self._tx, self.settings
        alerts = list(self.by_key.values())
        if any(alert.due_at(settings) <= tx.now for alert in alerts):
            soon = tx.now + min(_TOGETHER, settings.gather / 2)
            groups: defaultdict[tuple[str, bool, tuple[str, ...]], list[Alert]] = defaultdict(list)
            for alert in alerts:
                has_bad_news = (alert.tell_at or math.inf) <= soon
                if has_bad_news or alert.due_at(settings) <= tx.now:
                    groups[alert.kind.event, not has_bad_news, alert.mail].append(alert)
            for (_, is_good, _), group in groups.items():
                outbox.add(tx, group[0].key, message_for(group, tx.catalog, tx.now, is_good))
                for alert in group:
                    alert.told(tx.now, is_well=alert.well_at(settings) <= tx.now)
        return min((alert.due_at(settings) for alert in alerts), default=math.inf)

    def save(self) -> None:
        tx = self._tx
        kept = {
            key: msgspec.json.encode(alert).decode()
            for key, alert in self.by_key.items()
            if not alert.can_be_forgotten(self.settings, tx.now)
        }
        if changed := [(key, text) for key, text in kept.items() if text != self._stored.get(key)]:
            tx.db.insert("alerts", ("name", "standing"), changed, on_conflict=_REPLACE)
        if gone := list(self._stored.keys() - kept.keys()):
            tx.db.run(_REMOVE, gone)
