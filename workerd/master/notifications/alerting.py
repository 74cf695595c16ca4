"""The part of the writer that keeps the alerts, and takes messages out of the outbox."""

import math
import time
from collections import deque
from collections.abc import Callable

from workerd.core.alert_text import quote
from workerd.core.alerts import Kind
from workerd.core.catalog import Catalog
from workerd.core.job import Job, State
from workerd.master.writer.part import Part
from workerd.store.alerts import incidents, outbox
from workerd.store.alerts.outbox import Stored
from workerd.store.alerts.table import Alerts
from workerd.store.jobs.transaction import Transaction

UNDELIVERED_FOR = 900.0  # before that is bad health
_LONGEST_PAUSE = 30.0  # the clock may be stepped, and other hosts leave work too
_KNOWN_FOR = 1.0  # which tasks have alerts, while other hosts may add some


class Alerting(Part):
    """A transaction in which all goes well costs it no query."""

    def __init__(self, refusals: deque[tuple[str, str]], send: Callable[[Stored], object]) -> None:
        # The loop writes these:
        self.open = True
        self.health: dict[str, str] = {}  # by part, what is wrong with it
        self.tried: deque[Stored] = deque()
        # And it reads these:
        self.is_sending = False
        self.problem = ""

        self._refusals = refusals
        self._send = send
        self._catalog: Catalog | None = None
        self._health_seen = self.health
        self._failing_tasks: set[str] = set()
        self._looked_at = -math.inf
        self._look_at = 0.0
        self._forget_transaction()

    def _forget_transaction(self) -> None:
        self._taken: Stored | None = None
        self._has_finished = False
        self._refusals_seen = 0

    def wait(self) -> float:
        if self.tried or self._refusals or self.health is not self._health_seen:
            return 0
        return self._look_at - time.monotonic()

    def after_claim(self, tx: Transaction) -> None:
        if not self._has_news(tx):
            return
        self._catalog = tx.catalog
        self._health_seen = self.health
        self._refusals_seen = len(self._refusals)
        if self.tried:
            outbox.finish(tx, self.tried[0])
            self._has_finished = True
        again = math.inf
        self.problem = ""
        if tx.catalog.notify:
            again = min(self._keep_alerts(tx), self._keep_outbox(tx))
        self._looked_at = time.monotonic()
        self._look_at = self._looked_at + min(again - tx.now, _LONGEST_PAUSE)

    def _has_news(self, tx: Transaction) -> bool:
        if self.wait() <= 0 or tx.catalog is not self._catalog:
            return True
        if tx.missed_ticks or tx.rejections or tx.schedules_changed:
            return True
        if tx.ends and tx.db.shared and time.monotonic() > self._looked_at + _KNOWN_FOR:
            return True
        return any(
            each.task in self._failing_tasks or (isinstance(each, Job) and _is_notable(each))
            for each in tx.ends
        )

    def _keep_alerts(self, tx: Transaction) -> float:
        alerts = Alerts(tx)
        incidents.record(tx, alerts)
        for file, reason in self._refusals:
            incidents.record_rejection(tx, alerts, file, reason)
        for part, problem in self._health_seen.items():
            words = describe_problem(problem)
            alerts.about(Kind.UNHEALTHY, part).observe(alerts.settings, tx.now, words)
        again = min(incidents.record_overdue(tx, alerts), alerts.tell())
        alerts.save()
        self._failing_tasks = {
            alert.name
            for alert in alerts.by_key.values()
            if alert.kind is Kind.FAILED and not alert.mended
        }
        return again

    def _keep_outbox(self, tx: Transaction) -> float:
        due_at = outbox.next_due_at(tx.db)
        if due_at == math.inf:
            return due_at
        [oldest] = outbox.oldest(tx.db, 1)
        if oldest.problem and tx.now > oldest.at + UNDELIVERED_FOR:
            self.problem = f"messages are not delivered: {oldest.problem}"
        if not self.open or (self.is_sending and not self._has_finished):
            return math.inf
        if due_at > tx.now:
            return due_at
        self._taken = outbox.take(tx)
        return math.inf

    def committed(self) -> None:
        for _ in range(self._refusals_seen):
            self._refusals.popleft()
        if self._has_finished:
            self.tried.popleft()
        if self._taken:
            self.is_sending = True
            self._send(self._taken)
        elif self._has_finished:
            self.is_sending = False
        self._forget_transaction()

    def failed(self) -> None:
        self._look_at = 0
        self._forget_transaction()


def _is_notable(job: Job) -> bool:
    return job.state is not State.SUCCEEDED or bool(job.notes and job.notes.schedule)


def describe_problem(problem: str) -> str:
    return quote("The cause:", problem[:2000]) if problem else ""
