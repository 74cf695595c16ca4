"""Load the catalog's tasks: import each callable, find each command."""

from __future__ import annotations

import importlib
import os
import sys
from types import FunctionType

from workerd.worker.failures import describe, format_traceback
from workerd.worker.imports import set_up_imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Task:
    """A task ready to run. `run` takes a job's arguments, decoded."""

    def __init__(self, name: str, settings: dict[str, Any], catalog: dict[str, Any]) -> None:
        self.name = name
        self.settings = settings
        self.timeout: float = settings["timeout"]
        self.env: dict[str, str] = settings["env"]
        self.cwd: str = os.path.realpath(settings["cwd"] or catalog["folder"])
        self.is_command = bool(settings["command"])
        self.signature_of: Callable[..., Any] | None = None
        self.declared: dict[str, Any] | None = None  # the options of its decorator
        self.run: Callable[[Any], Any]
        if not os.path.isdir(self.cwd):
            raise ValueError(f"cwd: there is no folder {self.cwd}")
        if self.is_command:
            from workerd.worker.command import Command

            self.run = Command(settings, self.cwd, catalog).run
        elif settings["builtin"]:
            from workerd.builtins import prepare

            self.run = prepare(settings, catalog)
            self._check_async(self.run)
        else:
            self._function = self._import(settings["call"])
            self.run = self._call

    def _import(self, call: str) -> Callable[..., Any]:
        module, _, path = call.partition(":")
        owner: Any = None
        target: Any = importlib.import_module(module)
        for name in path.split("."):
            if not hasattr(target, name):
                from workerd.core.errors import unknown

                public = [each for each in dir(target) if not each.startswith("_")]
                raise ValueError(f"{call}: {unknown('name', name, public)}")
            owner, target = target, getattr(target, name)
        if "workerd.api.declare" in sys.modules or "django.tasks" in sys.modules:
            target = self._undecorated(target)
        if isinstance(target, type):
            if "__call__" not in dir(target):
                raise ValueError(f"the class has no __call__; name a method, as in {call}.run")
            owner, name, target = target, "__call__", target.__call__
        if not callable(target):
            raise ValueError(f"{call} is not callable: it is of type {type(target).__name__}")
        self._check_async(target)
        classes = owner.__mro__ if isinstance(owner, type) else ()
        if not isinstance(
            next((vars(c)[name] for c in classes if name in vars(c)), 0), FunctionType
        ):
            self.signature_of = target
            return target  # type: ignore[no-any-return]
        self.signature_of = target.__get__(owner)  # bound, so without `self`
        return lambda *args, **named: target(owner(), *args, **named)  # one object a job

    def _undecorated(self, target: Any) -> Any:
        from workerd.worker.discover import declaration

        if not (declared := declaration(target)):
            return target
        _, function, self.declared = declared
        if callable(target):
            return function
        from workerd.django.running import runnable

        return runnable(target)

    def _check_async(self, function: Callable[..., Any]) -> None:
        if self.settings["concurrency"] > 1 and self.settings["builtin"] != "callback":
            from inspect import iscoroutinefunction, unwrap

            if not any(map(iscoroutinefunction, (function, unwrap(function)))):
                raise ValueError("concurrency needs an `async def` task; raise pool.size instead")

    def _call(self, args: Any) -> Any:
        positional, named = spread(args)
        if fixed := self.settings["args"]:  # afresh, in case the last job changed them
            from copy import deepcopy

            return self._function(*positional, **named, **deepcopy(fixed))
        return self._function(*positional, **named) if named else self._function(*positional)

    def misfit(self, args: Any) -> str | None:
        """Why the arguments do not fit the function, if they don't."""
        import inspect

        positional, named = spread(args)
        try:
            signature = inspect.signature(self.signature_of)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return None
        try:
            signature.bind(*positional, **named, **self.settings["args"])
        except TypeError as error:
            return f"args do not fit {self.name}({', '.join(signature.parameters)}): {error}"
        return None


def spread(args: Any) -> tuple[Any, dict[str, Any]]:
    kind = type(args)
    if kind is dict:
        return (), args
    return args if kind is list else () if args is None else (args,), {}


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
        from workerd.worker.discover import discover

        try:
            found = discover(catalog["discover"])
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
