"""Whose jobs a submitter may learn the outcome of, and whose jobs and schedules it may change."""

from typing import Protocol

from msgspec import Struct

from workerd.core.catalog import Catalog

# It begins the `sender` of a token with `read`, and of a role that may call `job_record`. The job
# carries the right, since the host that runs it may not know the token. Also in `formats/2.sql`.
READS_ALL = "reading "


class Owned(Protocol):
    dropped_by: int | None
    sender: str | None


class Caller(Struct):
    """One who asks for a record, and has no job of its own to stand for it."""

    sender: str | None
    dropped_by: int | None = None


def may_read(catalog: Catalog, reader: Owned, job: Owned) -> bool:
    """Whether the submitter of `reader` may see the record, the result and the error of `job`."""
    return catalog.share_replies or _reads_all(reader) or same_submitter(reader, job)


def may_change(job: Owned, other: Owned) -> bool:
    """Whether the submitter of `job` may act on `other`."""
    return is_an_operators(job) or same_submitter(job, other)


def is_an_operators(job: Owned) -> bool:
    """Whether it came from root, the daemon's own user or role, or a token with every right."""
    return job.dropped_by is None and job.sender is None


def same_submitter(one: Owned, other: Owned) -> bool:
    return one.dropped_by == other.dropped_by and _name_of(one) == _name_of(other)


def _reads_all(job: Owned) -> bool:
    return is_an_operators(job) or (job.sender or "").startswith(READS_ALL)


def _name_of(job: Owned) -> str:
    """A token or a role keeps its jobs when it gains or loses the right to read."""
    return (job.sender or "").removeprefix(READS_ALL)
