"""How a task was enqueued: what `using()` stated, and the note that tells the worker."""

import contextlib
import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from workerd.django.framework import InvalidTask, InvalidTaskBackend, Task

_META_KEY = "django.tasks"


@dataclass(frozen=True, kw_only=True)
class WorkerdTask(Task):
    """Remembers what `using()` gave, which wins over the catalog even if `@task` says the same."""

    stated: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    def using(self, **changes: Any) -> "WorkerdTask":
        given = {name for name, value in changes.items() if value is not None}
        task: WorkerdTask = super().using(**changes)
        return replace(task, stated=self.stated | given)


def overrides(task: Task, declared: Task) -> dict[str, Any]:
    """What `using()` has set on `task`."""
    stated = getattr(task, "stated", ())  # a task declared for another backend cannot tell
    return {
        name: getattr(task, name)
        for name in ("queue_name", "priority", "run_after", "backend")
        if name in stated or getattr(task, name) != getattr(declared, name)
    }


def meta_of(changes: dict[str, Any], enqueued_at: datetime) -> dict[str, str]:
    note = {**changes, "enqueued_at": enqueued_at}
    return {_META_KEY: json.dumps(note, default=datetime.isoformat)}


def as_enqueued(declared: Task, meta: dict[str, str]) -> tuple[Task, datetime | None]:
    """The task with the overrides in a job's `meta`, and when it was enqueued, if Django did it."""
    if _META_KEY not in meta:
        return declared, None
    changes = json.loads(meta[_META_KEY])
    enqueued_at = datetime.fromisoformat(changes.pop("enqueued_at"))
    if changes.get("run_after"):
        changes["run_after"] = datetime.fromisoformat(changes["run_after"])
    # The job still runs if its queue or backend has since left the settings.
    with contextlib.suppress(InvalidTask, InvalidTaskBackend):
        return declared.using(**changes), enqueued_at
    return declared, enqueued_at
