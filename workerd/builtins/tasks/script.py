"""script: run a file, Python in this worker and anything else as a program.

Both kinds get a list of arguments as argv and any `args` as JSON on stdin, and print their result.
"""

import os
import re
import sys
from typing import Any

from workerd.api.context import Fail
from workerd.builtins import Run, Settings
from workerd.builtins.arguments import Arguments, as_text, text
from workerd.builtins.program import check_exit, find_program, result_of, run_program
from workerd.builtins.python_script import Output, run_python
from workerd.builtins.roots import Roots
from workerd.core.errors import quoted
from workerd.core.jsontext import encode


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
        output = Output(limits["result"], keep=form != "none")
        if status := run_python(argv, encode(data).encode(), output):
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
