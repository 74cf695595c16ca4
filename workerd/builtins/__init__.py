"""The built-in tasks: one module each, with a `prepare(task, catalog)` like the one here."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

Settings = dict[str, Any]  # a task or the catalog, as plain values
Run = Callable[[Any], Any]


def prepare(task: Settings, catalog: Settings) -> Run:
    """The function, sync or async, that takes a job's `args` whole and returns its result.

    Raises ValueError for a mistake in the catalog.
    """
    run: Run = import_module(f"{__name__}.{task['builtin']}").prepare(task, catalog)
    return run
