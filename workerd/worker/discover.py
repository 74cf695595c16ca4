"""Find tasks in the modules that `discover:` lists."""

from __future__ import annotations

import importlib
import json
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from workerd.core.parsing import values

Options = dict[str, Any]


def discover(names: list[str]) -> dict[str, Options]:
    """By name, each task's options as a catalog would give them, and its `place`."""
    found: dict[str, Options] = {}
    for module in (module for name in names for module in _walk(name)):
        for name, options in _tasks_in(module):
            other = found.setdefault(name, {"place": module.__file__ or module.__name__, **options})
            if other["call"] != options["call"]:
                raise ValueError(
                    f'{other["call"]} and {options["call"]} would both be the task "{name}"; '
                    "rename one"
                )
    return found


def _walk(name: str) -> Iterator[ModuleType]:
    module = importlib.import_module(name)
    yield module
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if inner.name != "__main__":
            yield from _walk(f"{name}.{inner.name}")


def _tasks_in(module: ModuleType) -> Iterator[tuple[str, Options]]:
    """Those that the module defines: what it only imports is not listed."""
    seen = set()
    for attribute, value in list(vars(module).items()):
        call = f"{module.__name__}:{attribute}"
        if declared := declaration(value):
            name, function, options = declared
            if function.__module__ == module.__name__ and name + function.__name__ not in seen:
                seen.add(name + function.__name__)  # a second name for it, as from `using`
                yield name, {"call": call, **options}
        elif issubclass(type(value), type) and value.__module__ == module.__name__:
            method = next((each for each in ("run", "__call__") if each in dir(value)), None)
            public = attribute.endswith("Task") and attribute != "Task" and attribute[0] != "_"
            if public and method and not getattr(value, "__abstractmethods__", None):
                edges = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
                yield re.sub(edges, "_", attribute[:-4]).lower(), {"call": f"{call}.{method}"}


def declaration(value: Any) -> tuple[str, Any, Options] | None:
    """The name, function and options, if `value` came from workerd's or Django's `@task`."""
    # By type, since isinstance() would set off lazy objects such as Django's settings.
    ours, djangos = sys.modules.get("workerd.api.declare"), sys.modules.get("django.tasks")
    if ours and issubclass(type(value), ours.Task):
        name, function, options = value.name, value.function, value.options
    elif djangos and issubclass(type(value), djangos.Task):
        name, function = value.module_path, value.func
        options = {"queue": value.queue_name, "priority": value.priority}
    else:
        return None
    from inspect import unwrap

    code = unwrap(function).__code__
    place = f"{code.co_filename}:{code.co_firstlineno}"
    try:
        plain = json.loads(json.dumps(options, default=_as_written, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: tasks.{name}: {error}") from None
    given = {key: each for key, each in plain.items() if each is not None}
    return name, function, {**given, "place": place}


def _as_written(value: Any) -> Any:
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
