"""The `django.tasks` backend: the side that enqueues, and reads results."""

import sys
from importlib import import_module
from typing import Any

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.db import connections
from django.utils import timezone

from workerd.api import transactions
from workerd.api.client import Client, InvalidJob
from workerd.api.client.batch import Batch
from workerd.core.arguments import pack
from workerd.core.errors import unknown
from workerd.django.enqueued import WorkerdTask, meta_of, overrides
from workerd.django.framework import (
    BaseTaskBackend,
    InvalidTaskBackend,
    Task,
    TaskResult,
    TaskResultDoesNotExist,
    signals,
)
from workerd.django.results import FORMER_POSITIONAL, result_of, update
from workerd.django.values import values_of

_OPTIONS = ("spool", "url", "token", "database")
_HIGHEST_PRIORITY = 100  # in Django; the catalog and the spool allow more


class Backend(BaseTaskBackend):
    task_class = WorkerdTask
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self.options: dict[str, Any] = {name.lower(): each for name, each in self.options.items()}
        self._client: Client | None = None
        self._check_options()

    @property
    def client(self) -> Client:
        """In the current transaction of the `database` option's alias, if there is one."""
        if alias := self.options.get("database"):
            return Client(connection=connections[alias])
        if self._client is None:
            option = self.options.get
            self._client = Client(option("spool"), url=option("url"), token=option("token"))
        return self._client

    def enqueue(self, task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TaskResult:
        self.validate_task(task)
        packed = _packed(task, args, kwargs)
        # What the task was declared with is not sent, so that the catalog can override it.
        changes = overrides(task, _declared(task.module_path) or task)
        due = task.run_after
        if due and timezone.is_naive(due):
            due = timezone.make_aware(due)
        now = timezone.now()
        batch = Batch()
        batch.receipt = True
        batch.add(
            {
                "task": task.module_path,
                "args": packed,
                "reply": True,
                "queue": changes.get("queue_name"),
                "priority": changes.get("priority"),
                "run_at": due,
                "meta": meta_of(changes, now),
            }
        )
        (handle,) = self.client.send(batch)
        result = result_of(task, {"id": handle.id, "args": packed, "state": "queued"})
        update(result, enqueued_at=now)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    async def aenqueue(
        self, task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> TaskResult:
        async with transactions.carried():
            return await super().aenqueue(task, args, kwargs)

    def get_result(self, result_id: str) -> TaskResult:
        record = self._record(result_id)
        task = _declared(record["task"] or "")
        if task is None:
            raise TaskResultDoesNotExist(result_id)
        changes = {"queue_name": record["queue"], "priority": record["priority"]}
        if self.queues and record["queue"] not in self.queues:
            changes["queue_name"] = None
        if abs(record["priority"] or 0) > _HIGHEST_PRIORITY:
            changes["priority"] = None
        return result_of(task.using(backend=self.alias, **changes), record)

    def get_progress(self, result_id: str) -> dict[str, Any] | None:
        """The `done`, `total` and `message` that the task last reported, if it has."""
        progress: dict[str, Any] | None = self._record(result_id)["progress"]
        return progress

    async def aget_progress(self, result_id: str) -> dict[str, Any] | None:
        progress: dict[str, Any] | None = await sync_to_async(self.get_progress)(result_id)
        return progress

    def _record(self, result_id: str) -> dict[str, Any]:
        try:
            record = self.client.handle(result_id).record()
        except InvalidJob:
            record = None
        if record is None:
            raise TaskResultDoesNotExist(result_id)
        return record

    def _check_options(self) -> None:
        where = f'TASKS["{self.alias}"]["OPTIONS"]'
        if unknown_keys := self.options.keys() - _OPTIONS:
            raise InvalidTaskBackend(f"{where}: {unknown('option', min(unknown_keys), _OPTIONS)}")
        if sum(bool(self.options.get(name)) for name in ("spool", "url", "database")) > 1:
            raise InvalidTaskBackend(f"{where}: give only one of spool, url and database")
        alias = self.options.get("database")
        if alias and (alias not in settings.DATABASES or connections[alias].vendor != "postgresql"):
            raise InvalidTaskBackend(
                f"{where}: database must be the alias of workerd's PostgreSQL database"
            )


def _packed(task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if FORMER_POSITIONAL in kwargs:
        raise TypeError(f"a keyword argument cannot be named {FORMER_POSITIONAL!r}")
    try:
        return pack(*values_of(task).write_call(args, kwargs))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{task.module_path}: {error}") from None


def _declared(path: str) -> Task | None:
    """A job's task name is any submitter's text, so it imports only from installed apps."""
    home, _, name = path.rpartition(".")
    module = sys.modules.get(home)
    if module is None and apps.get_containing_app_config(home):
        try:
            module = import_module(home)
        except ModuleNotFoundError:
            return None
    task = getattr(module, name, None)
    return task if isinstance(task, Task) else None
