"""Find tasks in the modules that `discover:` lists."""

from __future__ import annotations

import importlib
import inspect
import json
import os
import pkgutil
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from workerd.api.names import default_name
from workerd.core.parsing import values
from workerd.worker.failures import DECLARED_CLASSES
from workerd.worker.task_classes import run_method, task_name

Options = dict[str, Any]
_EVERY_APP = "*."


def list_modules(names: list[str]) -> list[str]:
    """Import `names` and everything in those that are packages, and list them in that order."""
    modules: list[str] = []
    for name in names:
        if name.startswith(_EVERY_APP):
            modules += _in_every_app(name.removeprefix(_EVERY_APP))
        else:
            modules += _walk(name)
    return list(dict.fromkeys(modules))


def discover(modules: list[str]) -> dict[str, Options]:
    """By name, each task's options as a catalog would give them, and its `place`.

    Imports exactly `modules`, whatever their packages hold by now.
    """
    packages = {name.partition(".")[0] for name in modules}
    found: dict[str, Options] = {}
    for module in list(map(importlib.import_module, modules)):
        for name, options in (*_functions_in(module), *_classes_in(module, packages)):
            other = found.setdefault(name, {"place": module.__file__ or module.__name__, **options})
            if other["call"] != options["call"]:
                raise ValueError(
                    f'{other["call"]} and {options["call"]} would both be the task "{name}"; '
                    "give one a name=, or call workerd.use_full_names() before both are declared"
                )
    return found


def _walk(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    yield name
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if inner.name != "__main__":
            yield from _walk(f"{name}.{inner.name}")


def _in_every_app(name: str) -> Iterator[str]:
    """The module `name` of each installed Django app that has one."""
    registry = sys.modules.get("django.apps")
    if not registry or not registry.apps.ready:
        raise ValueError(
            f'"{_EVERY_APP}{name}" looks in Django\'s installed apps, but Django is not set up; '
            "install it, and put DJANGO_SETTINGS_MODULE in the catalog's env"
        )
    from django.utils.module_loading import module_has_submodule

    for app in registry.apps.get_app_configs():
        if module_has_submodule(app.module, name):
            for module in _walk(f"{app.name}.{name}"):
                yield module
                # An app may offer the tasks of a library that is no app, as wagtail.search does.
                members = list(vars(sys.modules[module]).values())
                yield from (each.func.__module__ for each in members if _is_djangos(each))


def _functions_in(module: ModuleType) -> Iterator[tuple[str, Options]]:
    """Those that the module declares, and not those that it only imports."""
    members = list(vars(module).items())
    # A task may have further names, as from `using` or a wrapper. Its bare self comes first.
    members.sort(key=lambda member: not _is_ours(member[1]))
    seen = set()
    for attribute, value in members:
        if declared := declaration(value):
            name, function, options = declared
            identity = name, inspect.unwrap(function)
            if function.__module__ == module.__name__ and identity not in seen:
                seen.add(identity)
                yield name, {"call": f"{module.__name__}:{attribute}", **options}


def _classes_in(module: ModuleType, packages: set[str]) -> Iterator[tuple[str, Options]]:
    for attribute, value in list(vars(module).items()):
        if not issubclass(type(value), type) or value.__module__ != module.__name__:
            continue
        if (name := task_name(attribute)) and (method := run_method(value, packages)):
            call = f"{module.__name__}:{attribute}.{method}"
            yield default_name(module.__name__, name), {"call": call}


def declaration(value: Any) -> tuple[str, Any, Options] | None:
    """The name, function and options, if `value` came from workerd's or Django's `@task`.

    Decorators above `@workerd.task` are part of the function, as they are for a call by hand.
    """
    if _is_ours(value):
        name, function, options = value.name, value.function, value.options
    elif _is_djangos(value):
        name, function = value.module_path, value.func
        options = {"queue": value.queue_name, "priority": value.priority}
    elif task := _task_under(value):
        name, function, options = task.name, value, task.options
    else:
        return None
    code = inspect.unwrap(function).__code__
    place = f"{code.co_filename}:{code.co_firstlineno}"
    try:
        plain = json.loads(json.dumps(options, default=_as_written, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: tasks.{name}: {error}") from None
    given = {key: each for key, each in plain.items() if each is not None}
    return name, function, {**given, "place": place}


def _is_ours(value: object) -> bool:
    # By type, since isinstance() would set off lazy objects such as Django's settings.
    declare = sys.modules.get("workerd.api.declare")
    return declare is not None and issubclass(type(value), declare.Task)


def _is_djangos(value: object) -> bool:
    for home in ("django.tasks.base", "django_tasks.base"):
        module = sys.modules.get(home)
        if module and issubclass(type(value), module.Task):
            # Early releases of the package django-tasks differ, and are for other workers to run.
            return hasattr(getattr(module, "TaskResultStatus", None), "SUCCESSFUL")
    return False


def _task_under(wrapper: Any) -> Any:
    if not callable(wrapper) or inspect.getattr_static(wrapper, "__wrapped__", None) is None:
        return None
    try:
        inner = inspect.unwrap(wrapper, stop=_is_ours)
    except Exception:  # a proxy with nothing behind it yet, such as Flask's `request`
        return None
    return inner if _is_ours(inner) else None


def _as_written(value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, BaseException):
        name = f"{value.__module__}:{value.__qualname__}".removeprefix("builtins:")
        DECLARED_CLASSES[name] = value
        return name
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    if declared := declaration(value):
        return declared[0]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"the option value {value!r} could not be written in a catalog")


def parsed(options: Options, folder: str) -> Options:
    """Those that a worker acts on, as the catalog's loader reads them. The master checks all."""
    parsers = {
        "timeout": values.positive_duration,
        "concurrency": values.positive,
        "cwd": lambda path: os.path.join(folder, os.path.expanduser(path)),
        "env": lambda env: {
            name: text if isinstance(text, str) else json.dumps(text)
            for name, text in dict(env).items()
        },
        "retry_on": lambda names: [names] if isinstance(names, str) else list(map(str, names)),
        "args": dict,
        "call": str,
        "place": str,
    }
    settings = {}
    for key in options.keys() & parsers.keys():
        try:
            settings[key] = parsers[key](options[key])  # type: ignore[operator]
        except (TypeError, ValueError) as error:
            raise ValueError(f"{key}: {error}") from None
    return settings
