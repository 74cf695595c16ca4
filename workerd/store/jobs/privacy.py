"""Whose outcomes a job's reply may show."""

from workerd.core.job import Job
from workerd.store.jobs.transaction import Transaction


def may_read(tx: Transaction, reader: Job, job: Job) -> bool:
    """Whether the user who dropped `reader` could read the reply to `job`."""
    return tx.catalog.share_replies or reader.dropped_by in (None, job.dropped_by)
