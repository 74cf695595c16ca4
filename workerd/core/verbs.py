"""Verbs: what a submitter can do to its jobs and schedules.

A verb is written as a job of one of these tasks, and the store does it as it takes it in. So it
travels by every route, is safe to send twice under its id, and is answered as any job is.
"""

from workerd.core.errors import UsageError
from workerd.core.job import Job

PREFIX = "workerd."
SIGNAL = "workerd.signal"
CANCEL = "workerd.cancel"
RETRY = "workerd.retry"
PUT_SCHEDULE = "workerd.put_schedule"
DELETE_SCHEDULE = "workerd.delete_schedule"
VERBS = frozenset({SIGNAL, CANCEL, RETRY, PUT_SCHEDULE, DELETE_SCHEDULE})
VERB_QUEUE = "workerd.verbs"  # only counts their records: none is ever queued
VERB_FIELDS = ("id", "reply", "meta")


class Verb(Job, gc=False):
    target: str | None = None  # the id of the job that it is about
    refusal: UsageError | None = None
