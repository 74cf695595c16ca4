"""Set Django up for task code, and treat each job as Django treats a request."""

from collections.abc import Iterator

import django
from asgiref.sync import SyncToAsync
from django.apps import apps
from django.core.cache import caches
from django.db import connections, reset_queries

from workerd.api import hooks
from workerd.api.context import RunningJob


def set_up() -> None:
    if not apps.ready:  # it is ready when tests run jobs inline
        django.setup()
    hooks.around_job(_fresh_connections)
    hooks.AROUND.insert(0, hooks.AROUND.pop())  # outermost, so that the app's hooks may query
    hooks.on_worker_exit(disconnect)


def disconnect() -> None:
    """Also before the forks: whatever an import opened must not be shared by the workers."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()
            if hasattr(connection, "close_pool"):
                connection.close_pool()
    caches.close_all()


def _fresh_connections(job: RunningJob) -> Iterator[None]:
    _close_stale_everywhere()
    try:
        yield
    finally:
        _close_stale_everywhere()


def _close_stale_everywhere() -> None:
    _close_stale()
    # The async ORM has a thread, and so connections, of its own. It takes work in order.
    thread = SyncToAsync.single_thread_executor
    if thread._threads:
        thread.submit(_close_stale)


def _close_stale() -> None:
    reset_queries()
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # a test's transaction, around an inline job
            connection.close_if_unusable_or_obsolete()
