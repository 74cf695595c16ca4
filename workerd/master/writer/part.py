"""A part of the writer's work that shares its transactions."""

import math

from workerd.core.errors import StoreError, Unstorable
from workerd.master.writer.isolation import Isolation
from workerd.store.jobs.transaction import Transaction


def is_outage(error: Exception) -> bool:
    """Whether the store is to blame, and not what the transaction tried to do."""
    return isinstance(error, StoreError) and not isinstance(error, Unstorable)


class Part:
    """Every method runs in the writer's thread. `tx.catalog` is always the current catalog."""

    isolation: Isolation  # given by the writer; a part asks it which units of work to do

    def wait(self) -> float:
        """Seconds until this needs a transaction; 0 or less for now."""
        return math.inf

    def begin(self, tx: Transaction) -> None:
        """Called in every transaction, before any job changes."""

    def before_claim(self, tx: Transaction) -> None:
        """Called in every transaction. The place to add or move jobs."""

    def allows_claims(self) -> bool:
        return True

    def after_claim(self, tx: Transaction) -> None:
        """Called in every transaction, when no job will change any more."""

    def committed(self) -> None:
        """The transaction is durable, and its tickets are on their way to the pool."""

    def failed(self) -> None:
        """The transaction failed, and may or may not have committed: trust only the store."""
