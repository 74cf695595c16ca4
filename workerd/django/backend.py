"""The `django.tasks` backend: the side that enqueues, and reads results."""

import sys
from importlib import import_module
from typing import Any

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.db import connections
from django.tasks import Task, TaskResult
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from workerd.api.client import Client, InvalidJob
from workerd.api.client.batch import Batch, why_not_json
from workerd.core.errors import unknown
from workerd.django.results import pack, result_of, update

_OPTIONS = ("spool", "url", "token", "database")


class Backend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self.options: dict[str, Any] = {name.lower(): each for name, each in self.options.items()}
        self._way: dict[str, Any] = {name: self.options.get(name) for name in _OPTIONS[:3]}
        self._client: Client | None = None
        self._check_options()

    @property
    def client(self) -> Client:
        """In the current transaction of the `database` option's alias, if there is one."""
        if alias := self.options.get("database"):
            return Client(connection=connections[alias])
        self._client = self._client or Client(**self._way)
        return self._client

    def enqueue(self, task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TaskResult:
        self.validate_task(task)
        try:
            packed = pack(normalize_json(args), normalize_json(kwargs))
        except (TypeError, ValueError) as error:
            culprit = why_not_json({"args": args, "kwargs": kwargs}, error)
            raise type(error)(f"{task.module_path}: {culprit}") from None
        # What the task was declared with is not sent, so that the catalog can override it.
        declared = _declared(task.module_path) or task
        due = task.run_after
        batch = Batch()
        batch.receipt = True
        batch.add(
            {
                "task": task.module_path,
                "args": packed,
                "reply": True,
                "queue": None if task.queue_name == declared.queue_name else task.queue_name,
                "priority": None if task.priority == declared.priority else task.priority,
                "run_at": due and (due if timezone.is_aware(due) else timezone.make_aware(due)),
            }
        )
        (handle,) = self.client.send(batch)
        result = result_of(task, {"id": handle.id, "args": packed, "state": "queued"})
        update(result, enqueued_at=timezone.now())
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        record = self._record(result_id)
        task = _declared(record["task"] or "")
        if task is None:
            raise TaskResultDoesNotExist(result_id)
        changes = {"queue_name": record["queue"], "priority": record["priority"]}
        if self.queues and record["queue"] not in self.queues:
            changes["queue_name"] = None
        if abs(record["priority"] or 0) > 100:  # the catalog and the spool allow more than Django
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
        for name in self.options.keys() - _OPTIONS:
            raise InvalidTaskBackend(f"{where}: {unknown('option', name, _OPTIONS)}")
        if sum(bool(self.options.get(name)) for name in ("spool", "url", "database")) > 1:
            raise InvalidTaskBackend(f"{where}: give only one of spool, url and database")
        alias = self.options.get("database")
        if alias and (alias not in settings.DATABASES or connections[alias].vendor != "postgresql"):
            raise InvalidTaskBackend(
                f"{where}: database must be the alias of workerd's PostgreSQL database"
            )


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
