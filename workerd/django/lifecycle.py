"""Set Django up for task code, and treat each job as Django treats a request."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import django
from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.apps import apps
from django.core.cache import caches
from django.db import connections, reset_queries

from workerd.api import hooks
from workerd.api.context import RunningJob


def set_up() -> None:
    if not apps.ready:  # it is ready when tests run jobs inline
        django.setup()
    add_hooks()


@functools.cache
def add_hooks() -> None:
    hooks.AROUND.insert(0, _as_a_request)  # outermost, so that the app's hooks may query
    hooks.on_worker_exit(disconnect)


def disconnect() -> None:
    """Also before the forks: whatever an import opened must not be shared by the workers."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()
            if hasattr(connection, "close_pool"):
                connection.close_pool()
    caches.close_all()


@contextmanager
def _as_a_request(job: RunningJob) -> Iterator[None]:
    """The job's async queries get a thread, and so connections, that no other job has.

    This is what `async with ThreadSensitiveContext()` does, which a hook cannot await.
    """
    _close_stale()
    context = ThreadSensitiveContext()
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        if thread := SyncToAsync.context_to_thread_executor.pop(context, None):
            thread.submit(connections.close_all)
            thread.shutdown(wait=False)  # a cancelled job's query must not stall the loop
        _close_stale()


def _close_stale() -> None:
    reset_queries()
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # a test's transaction, around an inline job
            connection.close_if_unusable_or_obsolete()
