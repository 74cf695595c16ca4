"""The built-in tasks: those that a catalog can name are in `tasks/`, and their parts are here."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

Settings = dict[str, Any]  # a task or the catalog, as plain values
Run = Callable[[Any], Any]


def prepare(task: Settings, catalog: Settings) -> Run:
    """The function, sync or async, that takes a job's `args` whole and returns its result.

    Raises ValueError for a mistake in the catalog.
    """
    module = "callback" if task["builtin"] == "callback" else f"tasks.{task['builtin']}"
    run: Run = import_module(f"{__name__}.{module}").prepare(task, catalog)
    return run
