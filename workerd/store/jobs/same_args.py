"""Compare a new job's arguments with those of one that may be stored."""

from collections.abc import Iterable

from workerd.core.job import Job
from workerd.core.repeats import same_args
from workerd.store.db import rows
from workerd.store.jobs.transaction import Transaction

_VERY_LARGE = 1 << 15


def prepare(tx: Transaction, stored: Iterable[Job]) -> None:
    """Load theirs in one query, but for very large ones, which must not be in memory together."""
    wanted = {job.seq: job for job in stored if job.args is None and (job.size or 0) <= _VERY_LARGE}
    if wanted:
        for seq, args in rows.payloads_of(tx.db, list(wanted)).items():
            wanted[seq].args = args


def check(tx: Transaction, first: Job, job: Job) -> bool:
    args = first.args or rows.payloads_of(tx.db, [first.seq])[first.seq]
    return same_args(args, job.args or "")
