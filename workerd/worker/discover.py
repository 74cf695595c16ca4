"""Find tasks in the modules that `discover:` lists."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def discover(names: list[str]) -> dict[str, dict[str, Any]]:
    """By name, each task's options as a catalog would give them, and its `place`."""
    found: dict[str, dict[str, Any]] = {}
    for module in (module for name in names for module in _walk(name)):
        for name, options in _tasks_in(module):
            other = found.setdefault(name, {**options, "place": module.__file__ or module.__name__})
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


def _tasks_in(module: ModuleType) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, value in list(vars(module).items()):
        if not issubclass(type(value), type) or value.__module__ != module.__name__:
            continue
        method = next((each for each in ("run", "__call__") if each in dir(value)), None)
        public = name.endswith("Task") and name != "Task" and not name.startswith("_")
        if public and method and not getattr(value, "__abstractmethods__", None):
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name[:-4])
            yield words.lower(), {"call": f"{module.__name__}:{name}.{method}"}
