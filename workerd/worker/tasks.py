"""Load a pool's tasks: import each callable, find each command."""

from __future__ import annotations

import json
import os
import sys

from workerd.api import hooks
from workerd.core import long_numbers
from workerd.worker.calling import PythonCall, exception_classes, is_async
from workerd.worker.failures import describe, format_traceback
from workerd.worker.problems import Problems

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from workerd.worker.snapshot import Snapshot

    Setup = dict[str, Any]  # see `config/worker_setup.py`

_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]  # a faster `loads`
_NOT_ASYNC = "concurrency needs an `async def` task; raise pool.size instead"


def fixed_args(settings: dict[str, Any]) -> Any:
    """The `args` that the catalog gives a task, with every digit."""
    exact = settings["exact_args"]
    return long_numbers.loads(exact) if exact else settings["args"]


class Task:
    """A task ready to run. `run` takes a job's arguments, as `scan` decodes them."""

    def __init__(self, name: str, settings: dict[str, Any], setup: Setup, check: bool) -> None:
        """Without `check`, a folder or a program that has gone fails only the jobs that need it."""
        self.name = name
        self.timeout: float = settings["timeout"]
        self.env: dict[str, str] = settings["env"]
        self.cwd: str = settings["cwd"] or setup["cwd"]
        self.is_command = bool(settings["command"])
        self.python: PythonCall | None = None
        self.declared: dict[str, Any] | None = None  # the options of its decorator
        self.retry_on: tuple[type, ...] = ()
        self.run: Callable[[Any], Any]
        self.scan: Callable[[str, int], tuple[Any, int]] = long_numbers.scan
        if check and not os.path.isdir(self.cwd):
            raise ValueError(f"cwd: there is no folder {self.cwd}")
        if check and not os.access(self.cwd, os.X_OK):
            raise ValueError(f"cwd: the pool's user may not enter {self.cwd}")
        shares = settings["concurrency"] > 1
        settings = settings | {"args": fixed_args(settings)}
        if self.is_command:
            from workerd.worker.command import Command

            command = Command(settings, self.cwd, setup)
            if check:
                command.find_program()
            self.run = command.run
        elif settings["builtin"]:
            from workerd.builtins import prepare

            self.run = prepare(settings, setup)
            if check and shares and settings["builtin"] != "callback" and not is_async(self.run):
                raise ValueError(_NOT_ASYNC)
        else:
            self.python = PythonCall(name, settings["call"], settings["args"])
            self.run, self.declared = self.python.run, self.python.declared
            if not self.python.converts:  # nothing would turn a long number into a plain float
                self.scan = _scan
                self.python.fixed = long_numbers.rounded(self.python.fixed)
            self.retry_on = exception_classes(settings["retry_on"])
            if check and shares and not self.python.is_async:
                raise ValueError(_NOT_ASYNC)


class TaskCode:
    """The tasks that could be loaded, and every problem met."""

    def __init__(self, setup: Setup, check: bool) -> None:
        self._setup = setup
        self._check = check
        self.tasks: dict[str, Task] = {}
        self.found: dict[str, dict[str, Any]] = {}  # by task, the options that the code declares
        self.problems = Problems()
        self.found_all = True
        self.missed: dict[str, str] = {}  # variables that the app reads and lacks, with the places

    def load_commands(self) -> None:
        for name, settings in self._setup["tasks"].items():
            if settings["runner"] == "command":
                self._add(name, settings)

    def load_python(self, snapshot: Snapshot | None = None) -> None:
        setup = self._setup
        sys.path[:0] = setup["path"]
        try:
            if setup["runs_app"]:
                _set_up_django()
        except BaseException as error:
            self.problems.add(f"{setup['file']}: Django cannot be set up", *self._explain(error))
            self.found_all = not setup["discover"]
            return
        if setup["discover"]:
            self._discover(snapshot)
        for name in dict.fromkeys([*setup["tasks"], *self.found]):
            settings = setup["tasks"].get(name, setup["blank_task"])
            has_code = name in self.found or settings["call"] or settings["builtin"]
            if has_code and settings["runner"] != "command":  # the master reports one without
                self._add(name, settings)
        if setup["runs_app"]:
            _finish_django()
            if hooks.FAILURE:
                self._add_hook_task()

    def _add_hook_task(self) -> None:
        name, queue = self._setup["hook_task"]
        call = "workerd.api.hooks:run_failure_hooks"
        self.found[name] = {"call": call, "queue": queue, "retries": 0, "place": hooks.__file__}
        self._add(name, self._setup["tasks"].get(name, self._setup["blank_task"]))

    def load_python_for_check(self, snapshot: Snapshot | None) -> None:
        from workerd.worker.missed_variables import later_reads, noting_reads

        folders = self._setup["path"]
        with noting_reads(self.missed, folders):
            self.load_python(snapshot)
        for name, place in later_reads(folders).items():
            if not any(name in task.env for task in self.tasks.values()):
                self.missed.setdefault(name, place)

    def _discover(self, snapshot: Snapshot | None) -> None:
        from workerd.worker.discover import discover, list_modules

        setup, names = self._setup, self._setup["discover"]
        try:
            if snapshot:
                found = discover(snapshot.discovered(lambda: list_modules(names)))
            else:
                found = discover(list_modules(names))
        except BaseException as error:
            self.problems.add(f"{setup['file']}: discover", *self._explain(error))
            self.found_all = False
            return
        unlisted = found.keys() - setup["tasks_of_others"] if setup["takes_unlisted"] else ()
        self.found = {
            name: options
            for name, options in found.items()
            if name in setup["tasks"] or name in unlisted
        }

    def _add(self, name: str, settings: dict[str, Any]) -> None:
        try:
            task = self._task(name, settings)
            if task.declared and name not in self.found:  # `call` names a decorated function
                self.found[name] = task.declared
                task = self._task(name, settings)
            self.tasks[name] = task
        except BaseException as error:
            place = settings["place"] or self.found[name]["place"]
            self.problems.add_of_task(name, place, *self._explain(error))

    def _task(self, name: str, settings: dict[str, Any]) -> Task:
        """What the catalog states wins over what the code declares."""
        if options := self.found.get(name):
            from workerd.worker.discover import parsed

            stated = {key: settings[key] for key in settings["stated"]}
            settings = {**settings, **parsed(options, self._setup["release_folder"]), **stated}
        return Task(name, settings, self._setup, self._check)

    def _explain(self, error: BaseException) -> tuple[str, str]:
        """Its cause, and its traceback if it arose in the app."""
        if trace := format_traceback(error):
            return describe(error), trace.rstrip()
        if isinstance(error, ModuleNotFoundError):
            return f"{error}; looked in path: {', '.join(self._setup['path'])}", ""
        return str(error) if isinstance(error, ValueError) else describe(error), ""


def _set_up_django() -> None:
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        from importlib.util import find_spec

        if find_spec("django"):  # else the variable is meant for commands
            from workerd.django import lifecycle

            lifecycle.set_up()


def _finish_django() -> None:
    """The app's own import may have set it up."""
    apps = sys.modules.get("django.apps")
    if apps and apps.apps.ready:
        from workerd.django import lifecycle

        lifecycle.add_hooks()
        lifecycle.disconnect()
