"""Run a Python script in this worker, as if it were a program of its own."""

import atexit
import gc
import io
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from typing import Any

from workerd.api import threads
from workerd.api.context import Ended, current_job
from workerd.core.errors import printable
from workerd.linux.files import flush_open_files, open_descriptors


class Output(io.BytesIO):
    """A script's stdout. It is kept up to just past `limit`, or without `keep` goes to the log."""

    def __init__(self, limit: int, keep: bool) -> None:
        super().__init__()
        self._limit = limit
        self._keep = keep

    def write(self, data: Any) -> int:
        if not self._keep:
            return os.write(1, data)
        if self.tell() <= self._limit:
            super().write(data)
        return len(data)

    def close(self) -> None:
        """A script may close its stdout; what it printed is still needed."""


def run_python(argv: list[str], stdin: bytes, output: Output) -> int:
    """It ends as a program does: with its threads, its exit functions and its files."""
    with _own_interpreter_state(os.path.dirname(argv[0])):
        sys.argv = list(argv)
        sys.stdin = io.TextIOWrapper(io.BytesIO(stdin), "utf-8")
        sys.stdout = io.TextIOWrapper(output, "utf-8", write_through=True)
        descriptors = open_descriptors()
        try:
            with _own_exit_functions():
                code = _exit_code_of(argv[0])
                threads.wait_for(current_job())
        finally:
            sys.stdout.flush()
        if open_descriptors() != descriptors:  # it has left files open
            flush_open_files()
            gc.collect()
    if isinstance(code, int | None):
        return abs(code or 0)
    raise Ended("exit", f"{argv[0]} exited: {printable(str(code))}", exit_status=1)


def _exit_code_of(path: str) -> object:
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as ending:
        return ending.code
    return None


@contextmanager
def _own_exit_functions() -> Iterator[None]:
    """Those that a library registers stay for the worker's exit, as the library does."""
    register, unregister = atexit.register, atexit.unregister
    calls: list[tuple[object, Callable[[], object]]] = []

    def register_own(function: Any, /, *args: Any, **named: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__") != "__main__":
            return register(function, *args, **named)
        calls.append((function, partial(function, *args, **named)))
        return function

    def unregister_own(function: Any, /) -> None:
        calls[:] = [call for call in calls if call[0] != function]
        unregister(function)

    atexit.register, atexit.unregister = register_own, unregister_own
    try:
        yield
    finally:
        atexit.register, atexit.unregister = register, unregister
        while calls:
            try:
                calls.pop()[1]()
            except Exception:
                traceback.print_exc()


@contextmanager
def _own_interpreter_state(folder: str) -> Iterator[None]:
    """Put `folder` first for imports, and undo what a script commonly changes."""
    before = sys.argv, sys.stdin, sys.stdout, sys.path[:]
    environment, modules = dict(os.environ), set(sys.modules)
    sys.path.insert(0, folder)
    try:
        with chdir("."):
            yield
    finally:
        sys.argv, sys.stdin, sys.stdout, sys.path[:] = before
        if os.environ != environment:
            os.environ.clear()
            os.environ.update(environment)
        # Another script may have its own neighbour of the same name.
        for name in sys.modules.keys() - modules:
            home = os.path.join(folder, name.partition(".")[0])
            file = getattr(sys.modules[name], "__file__", None) or ""
            if file == f"{home}.py" or file.startswith(f"{home}/"):
                del sys.modules[name]
