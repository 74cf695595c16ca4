"""script: run a file, Python in this worker and anything else as a program.

Both kinds get a list of arguments as argv and any `args` as JSON on stdin, and print their result.
"""

import atexit
import gc
import io
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from typing import Any

from workerd.api import threads
from workerd.api.context import Ended, Fail, current_job
from workerd.builtins import Run, Settings
from workerd.builtins.arguments import Arguments, as_text, text
from workerd.builtins.program import check_exit, find_program, result_of, run_program
from workerd.builtins.roots import Roots
from workerd.core.errors import printable, quoted
from workerd.core.jsontext import encode
from workerd.linux.files import flush_open_files, open_descriptors


def prepare(task: Settings, catalog: Settings) -> Run:
    arguments = Arguments(task, {"path": text, "args": lambda value: value}, required=("path",))
    roots = Roots(task, catalog, arguments.fixed)
    options_allowed = task["allow_options"] or "args" in arguments.fixed
    interpreters = _interpreters(task, catalog)

    def script(args: Any) -> Any:
        given = arguments.merged(args)
        path = roots.resolve("path", given["path"])
        if not os.path.isfile(path):
            raise Fail(f"args.path: there is no file {quoted(path, 300)}")
        argv = [path, *_words(given.get("args"), options_allowed)]
        data, form, limits = given.get("args", {}), task["result"], catalog["limits"]
        if interpreter := interpreters.get(os.path.splitext(path)[1].lower()):
            argv[:0] = interpreter
            return run_program(argv[0], argv, dict(os.environ), data, form, limits)
        if not path.lower().endswith(".py"):
            if not os.access(path, os.X_OK):
                raise Fail(
                    f"{quoted(path, 300)} needs execute permission, or an entry for its ending "
                    "in the task's `interpreters`, such as {php: [php]}"
                )
            return run_program(path, argv, dict(os.environ), data, form, limits)
        output = _Output(limits["result"], keep=form != "none")
        if status := _run_python(argv, encode(data).encode(), output):
            printed = output.getvalue().decode(errors="replace")
            sys.stdout.write(printed)  # it may tell what went wrong
            check_exit(path, status)
        return result_of(output.getvalue(), form, limits)

    return script


def _interpreters(task: Settings, catalog: Settings) -> dict[str, list[str]]:
    """By ending, with its dot."""
    found = {}
    for ending, words in task["interpreters"].items():
        if not words:
            raise ValueError(f"interpreters.{ending}: name a program, as in [php]")
        folders = [task["cwd"] or catalog["cwd"], catalog["release_folder"]]
        program = find_program(words[0], folders, os.environ | task["env"])
        found[f".{ending.lower().lstrip('.')}"] = [program, *words[1:]]
    return found


def _words(args: Any, options_allowed: bool) -> list[str]:
    if args is None or isinstance(args, dict):
        return []
    words = [as_text(item) for item in (args if isinstance(args, list) else [args])]
    for word in words:
        if "\0" in word:
            raise Fail(f"args.args: {quoted(word)} holds a NUL character")
        if word.startswith("-") and not options_allowed and not re.fullmatch(r"-\d+(\.\d+)?", word):
            raise Fail(
                f"args.args: {quoted(word)} could be read as an option; "
                'set "allow_options: true" on the task to permit that'
            )
    return words


class _Output(io.BytesIO):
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


def _run_python(argv: list[str], stdin: bytes, output: _Output) -> int:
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
