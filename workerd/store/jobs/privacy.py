"""Whose outcomes a job's reply may show, and whose jobs and schedules a submitter may change."""

from typing import Protocol

from workerd.core.job import Job
from workerd.store.jobs.transaction import Transaction


class Owned(Protocol):
    dropped_by: int | None
    sender: str | None


def may_read(tx: Transaction, reader: Job, job: Job) -> bool:
    """Whether the user who dropped `reader` could read the reply to `job`."""
    return tx.catalog.share_replies or reader.dropped_by in (None, job.dropped_by)


def may_quote(tx: Transaction, follower: Job, job: Job) -> bool:
    """Whether `follower` may repeat the error of `job`, of which it needs to know only the id."""
    same_sender = follower.sender in (None, job.sender)
    return may_read(tx, follower, job) and (tx.catalog.share_replies or same_sender)


def is_an_operators(job: Job) -> bool:
    """Whether it came from root, the daemon's own user or role, or a token with every right."""
    return job.dropped_by is None and job.sender is None


def may_change(job: Job, other: Owned) -> bool:
    """Whether the submitter of `job` may act on `other`."""
    return is_an_operators(job) or (job.dropped_by, job.sender) == (other.dropped_by, other.sender)
