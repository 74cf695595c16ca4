"""The catalog's tasks, each with how its latest jobs went."""

from typing import Annotated, Any

from aiohttp import web
from msgspec import Struct

from workerd.core import placeholders
from workerd.core.catalog import Task, offered_tasks
from workerd.core.errors import unknown
from workerd.core.pools import pool_of
from workerd.store.queries.reader import Reader
from workerd.store.queries.task_figures import SAMPLE, Figures, figures_of, span_of
from workerd.web import answers
from workerd.web.answers import Problem, Refusal
from workerd.web.api.queries import TEXT, short_text
from workerd.web.backend import Backend
from workerd.web.endpoint import NoQuery, Parameter, endpoint

_MOST_TASKS = 100
# Named one by one, since the others, such as `env` and `command`, may hold secrets.
_ALWAYS_SHOWN = ("queue", "timeout", "retries")
_SHOWN_IF_SET = (
    *("priority", "retry_on", "backoff", "max_backoff", "on_crash", "on_failure", "notify"),
    *("submit", "fixed_queue", "lock", "concurrency", "slice", "result", "hosts"),
)


class TaskStatus(Struct, kw_only=True):
    """`runs` is the function, the program or the built-in. `takes` names a command's arguments.

    `figures` are of up to `sample` jobs that ended in the last `span` seconds.
    """

    name: str
    runs: str
    takes: list[str]
    pool: str | None
    settings: dict[str, Any]
    figures: Figures
    sample: int
    span: float


class Tasks(Struct):
    """The first 100 of `total`, by name."""

    tasks: list[TaskStatus]
    total: int


class TasksQuery(Struct):
    text: Annotated[str, Parameter(short_text, TEXT, "Text in the name")] = ""


@endpoint("GET /tasks", "read", {200: Tasks})
async def list_tasks(backend: Backend, request: web.Request, query: TasksQuery) -> web.Response:
    """List the tasks, with their settings, rates of success and run times."""
    tasks = offered_tasks(backend.catalog)
    names = sorted(name for name in tasks if query.text.casefold() in name.casefold())
    found = await backend.scan(
        lambda reader: [_status(reader, name, tasks[name]) for name in names[:_MOST_TASKS]]
    )
    return answers.json(Tasks(found, len(names)))


@endpoint("GET /tasks/{name}", "read", {200: TaskStatus, 404: Problem})
async def get_task(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Read one task."""
    name = request.match_info["name"]
    tasks = offered_tasks(backend.catalog)
    if name not in tasks:
        raise Refusal(404, unknown("task", name, tasks))
    return answers.json(await backend.scan(lambda reader: _status(reader, name, tasks[name])))


def _status(reader: Reader, name: str, task: Task) -> TaskStatus:
    span = span_of(reader.catalog.retention)
    named = [each for word in task.command for each in placeholders.names_in(word)]
    usual = Task()
    changed = [key for key in _SHOWN_IF_SET if getattr(task, key) != getattr(usual, key)]
    return TaskStatus(
        name=name,
        runs=task.command[0] if task.command else task.call or f"the built-in {task.builtin}",
        takes=[each for each in dict.fromkeys(named) if each not in task.args],
        pool=pool_of(task),
        settings={key: getattr(task, key) for key in (*_ALWAYS_SHOWN, *changed)},
        figures=figures_of(reader.db, name, span),
        sample=SAMPLE,
        span=span,
    )
