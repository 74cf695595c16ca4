"""script: run a file, Python in this worker and anything else as a program.

Both kinds get a list of arguments as argv and any `args` as JSON on stdin, and print their result.
"""

import io
import json
import os
import re
import runpy
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from typing import Any

from workerd.builtins import Run, Settings
from workerd.builtins.arguments import Arguments, as_text, text
from workerd.builtins.roots import Roots
from workerd.context import Fail
from workerd.core.errors import printable, quoted
from workerd.core.jsontext import encode
from workerd.core.values import show_size


def prepare(task: Settings, catalog: Settings) -> Run:
    arguments = Arguments(task, {"path": text, "args": lambda value: value}, required=("path",))
    roots = Roots(task, catalog, arguments.fixed)
    options_allowed = task["allow_options"] or "args" in arguments.fixed

    def script(args: Any) -> Any:
        given = arguments.merged(args)
        path = roots.resolve("path", given["path"])
        if not os.path.isfile(path):
            raise Fail(f"args.path: there is no file {quoted(path, 300)}")
        argv = [path, *_words(given.get("args"), options_allowed)]
        stdin = encode(given.get("args", {})).encode()
        output = _Output(catalog["limits"]["result"], keep=task["result"] != "none")
        run = _run_python if path.lower().endswith(".py") else _run_program
        if status := run(argv, stdin, output):
            sys.stdout.write(output.text())  # no result, but it may tell what went wrong
            ending = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            raise ChildProcessError(f"{quoted(path, 300)} {ending}")
        return _result(output.text(), task["result"])

    return script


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
        self._overflowed = False

    def write(self, data: Any) -> int:
        if not self._keep:
            return os.write(1, data)
        self._overflowed |= self.tell() + len(data) > self._limit
        self._check()
        return super().write(data)

    def close(self) -> None:
        """A script may close its stdout; what it printed is still needed."""

    def text(self) -> str:
        self._check()  # the script may have caught the first refusal
        return self.getvalue().decode(errors="replace")

    def _check(self) -> None:
        if self._overflowed:
            raise Fail(f"the script printed more than limits.result, {show_size(self._limit)}")


def _result(printed: str, kind: str) -> Any:
    if kind != "json":
        return printed if kind == "text" else None
    try:
        return json.loads(printed)
    except ValueError as error:
        raise ValueError(f"the script printed {quoted(printed)}, not JSON: {error}") from None


def _run_program(argv: list[str], stdin: bytes, output: _Output) -> int:
    # A file, unlike a pipe, never blocks us on a program that does not read.
    with open(os.memfd_create("args"), "w+b") as source:
        source.write(stdin)
        source.seek(0)
        try:
            process = subprocess.Popen(argv, stdin=source, stdout=subprocess.PIPE, bufsize=0)
        except OSError as error:
            raise Fail(
                f"cannot run {quoted(argv[0], 300)}: {error.strerror}; a file not named *.py needs "
                "execute permission and a #! line, ended without CR, that names an interpreter"
            ) from None
    with process:
        try:
            while process.stdout and (chunk := process.stdout.read(1 << 16)):
                output.write(chunk)
        except BaseException:
            process.kill()
            raise
    return process.returncode


def _run_python(argv: list[str], stdin: bytes, output: _Output) -> int:
    with _own_interpreter_state(os.path.dirname(argv[0])):
        sys.argv = list(argv)
        sys.stdin = io.TextIOWrapper(io.BytesIO(stdin), "utf-8")
        sys.stdout = io.TextIOWrapper(output, "utf-8", write_through=True)
        try:
            runpy.run_path(argv[0], run_name="__main__")
        except SystemExit as ending:
            if isinstance(ending.code, int | None):
                return abs(ending.code or 0)
            raise ChildProcessError(
                f"{quoted(argv[0], 300)} exited: {printable(str(ending.code))}"
            ) from None
        finally:
            sys.stdout.flush()
    return 0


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
