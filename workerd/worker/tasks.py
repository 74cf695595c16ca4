"""Load the catalog's tasks: import each callable, find each command."""

from __future__ import annotations

import os

from workerd.worker.calling import PythonCall, is_async
from workerd.worker.failures import describe, format_traceback
from workerd.worker.imports import set_up_imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_NOT_ASYNC = "concurrency needs an `async def` task; raise pool.size instead"


class Task:
    """A task ready to run. `run` takes a job's arguments, decoded."""

    def __init__(self, name: str, settings: dict[str, Any], catalog: dict[str, Any]) -> None:
        self.name = name
        self.settings = settings
        self.timeout: float = settings["timeout"]
        self.env: dict[str, str] = settings["env"]
        self.cwd: str = os.path.realpath(settings["cwd"] or catalog["folder"])
        self.is_command = bool(settings["command"])
        self.python: PythonCall | None = None
        self.declared: dict[str, Any] | None = None  # the options of its decorator
        self.run: Callable[[Any], Any]
        if not os.path.isdir(self.cwd):
            raise ValueError(f"cwd: there is no folder {self.cwd}")
        shares = settings["concurrency"] > 1
        if self.is_command:
            from workerd.worker.command import Command

            self.run = Command(settings, self.cwd, catalog).run
        elif settings["builtin"]:
            from workerd.builtins import prepare

            self.run = prepare(settings, catalog)
            if shares and settings["builtin"] != "callback" and not is_async(self.run):
                raise ValueError(_NOT_ASYNC)
        else:
            self.python = PythonCall(name, settings["call"], settings["args"])
            self.run, self.declared = self.python.run, self.python.declared
            if shares and not self.python.is_async:
                raise ValueError(_NOT_ASYNC)


def load_tasks(
    catalog: dict[str, Any],
) -> tuple[dict[str, Task], dict[str, dict[str, Any]], list[str]]:
    """The tasks, the options of those that were discovered, and every problem met."""
    tasks, found, problems = {}, {}, []
    try:
        set_up_imports(catalog["path"], catalog["virtualenv"])
    except ValueError as error:
        return {}, {}, [f"{catalog['file']}: virtualenv: {error}"]
    try:
        django = _set_up_django()
    except BaseException as error:
        return {}, {}, [f"{catalog['file']}: Django cannot be set up: {_explain(error, catalog)}"]
    if catalog["discover"]:
        from workerd.worker.discover import discover, list_modules

        try:
            found = discover(list_modules(catalog["discover"]))
        except BaseException as error:
            problems.append(f"{catalog['file']}: discover: {_explain(error, catalog)}")
    for name in dict.fromkeys([*catalog["tasks"], *found]):
        settings = catalog["tasks"].get(name, catalog["blank_task"])
        runs = name in found or any(settings[key] for key in ("call", "command", "builtin"))
        if settings["builtin"] == "multi" or not runs:
            continue  # the store runs the first; the master reports the second
        try:
            task = Task(name, _merged(settings, found.get(name), catalog), catalog)
            if task.declared and name not in found:  # `call` names a decorated function
                found[name] = task.declared
                task = Task(name, _merged(settings, task.declared, catalog), catalog)
            tasks[name] = task
        except BaseException as error:
            place = settings["place"] or found[name]["place"]
            problems.append(f"{place}: tasks.{name}: {_explain(error, catalog)}")
    if django:
        django.disconnect()
    return tasks, found, problems


def _merged(
    settings: dict[str, Any], options: dict[str, Any] | None, catalog: dict[str, Any]
) -> dict[str, Any]:
    """What the catalog states wins over what the code declares."""
    if not options:
        return settings
    from workerd.worker.discover import parsed

    stated = {key: settings[key] for key in settings["stated"]}
    return {**settings, **parsed(options, catalog["folder"]), **stated}


def _set_up_django() -> Any:
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        return None
    from importlib.util import find_spec

    if not find_spec("django"):  # the variable is meant for commands
        return None
    from workerd.django import lifecycle

    lifecycle.set_up()
    return lifecycle


def _explain(error: BaseException, catalog: dict[str, Any]) -> str:
    if trace := format_traceback(error):
        return f"{describe(error)}\n{trace.rstrip()}"
    if isinstance(error, ModuleNotFoundError):
        return f"{error}; looked in path: {', '.join(catalog['path'])}"
    return str(error) if type(error) is ValueError else describe(error)
