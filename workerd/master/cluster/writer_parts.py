"""The parts of the writer that only a shared store needs. Each runs in its thread alone."""

import math
import time
from collections.abc import Callable

from workerd.core.catalog import Catalog
from workerd.core.validate import Validator
from workerd.master.cluster.lease import Lease
from workerd.master.cluster.listener import Listener
from workerd.master.writer.part import Part
from workerd.store.cluster import inbox, leases, notify
from workerd.store.cluster.shared_catalogs import SharedCatalogs
from workerd.store.db.postgres.database import Postgres
from workerd.store.jobs.transaction import Transaction

_TIDY_PERIOD = 60.0


class Sharing(Part):
    """Learns the other hosts' catalogs before a transaction's work, and wakes them after it."""

    def __init__(self) -> None:
        self._catalogs = SharedCatalogs()

    def begin(self, tx: Transaction) -> None:
        self._catalogs.join(tx)

    def after_claim(self, tx: Transaction) -> None:
        notify.announce(tx)

    def failed(self) -> None:
        self._catalogs.forget()


class Resumption(Part):
    """Says when a commit has been made under a new lease, so that the pools may run again."""

    def __init__(self, lease: Lease, resume: Callable[[int], object]) -> None:
        self._lease = lease
        self._resume = resume
        self._number = 0  # of the lease that this transaction began in
        self._resumed = 0

    def begin(self, tx: Transaction) -> None:
        self._number = self._lease.state.current_number()

    def committed(self) -> None:
        if self._number > self._resumed:
            self._resumed = self._number
            self._resume(self._number)


class Takeover(Part):
    """Takes back the jobs of dead hosts, and later forgets those hosts."""

    def __init__(self, lease: Lease, db: Postgres) -> None:
        self._lease = lease
        self._db = db
        self._acted_on: leases.Expiry | None = None
        self._tidy_at = 0.0
        self._took_over = False

    def wait(self) -> float:
        return 0 if self._took_over else math.inf

    def before_claim(self, tx: Transaction) -> None:
        is_due = self._lease.state.current_number() and time.monotonic() >= self._tidy_at
        if is_due or self._took_over:
            self._took_over = False
            self._tidy_at = time.monotonic() + _TIDY_PERIOD
            leases.forget_gone(tx)
        expiry = self._lease.expiry
        if expiry and expiry is not self._acted_on and expiry.server == self._db.server:
            self._acted_on = expiry  # if this fails, the heartbeat finds the same again
            self._took_over = True
            leases.take_over(tx, expiry)


class Inbox(Part):
    """Takes in the jobs that apps have sent by SQL."""

    def __init__(
        self,
        listener: Listener,
        is_open: Callable[[], bool],
        count_rejected: Callable[[int], object],
    ) -> None:
        self._listener = listener
        self._is_open = is_open
        self._count_rejected = count_rejected
        self._hints_followed = 0
        self._rejected = 0
        self._catalog: Catalog | None = None

    def _is_due(self) -> bool:
        return self._listener.inbox_hints != self._hints_followed and self._is_open()

    def wait(self) -> float:
        return 0 if self._is_due() else math.inf

    def before_claim(self, tx: Transaction) -> None:
        if not self._is_due():
            return
        if tx.catalog is not self._catalog:
            self._catalog = tx.catalog
            self._validator = Validator(tx.catalog)
        self._hints_followed = self._listener.inbox_hints
        entries = inbox.first(tx)
        chosen, refused = self.isolation.choose("inbox", [entry.number for entry in entries])
        numbers = {*chosen, *refused}
        if len(numbers) < len(entries) or inbox.may_have_more(entries):
            self._hints_followed = 0
        if taken := [entry for entry in entries if entry.number in numbers]:
            self._rejected = inbox.take(tx, self._validator, taken, refused)

    def committed(self) -> None:
        if self._rejected:
            self._count_rejected(self._rejected)
            self._rejected = 0

    def failed(self) -> None:
        self._rejected = 0
        self._hints_followed = 0
