"""clean: remove the files that nobody has read or written for a while."""

import fnmatch
import os
import re
import stat
import time
from typing import Any

from workerd.api.context import Fail, current_job
from workerd.builtins import Run, Settings, folders
from workerd.builtins.arguments import Arguments, Parser, texts
from workerd.builtins.roots import Roots
from workerd.core.errors import quoted
from workerd.core.parsing import values

_WEEK = 7 * 86400
_PROBLEMS_NAMED = 10


def _pattern(value: object) -> re.Pattern[str]:
    globs = texts(value)
    if any("/" in glob for glob in globs):
        raise ValueError('is matched against a file\'s name, so it cannot hold "/"')
    return re.compile("|".join(map(fnmatch.translate, globs)))


_PARSERS: dict[str, Parser] = {
    "dirs": texts,
    "expires": values.duration,
    "recursive": values.boolean,
    "pattern": _pattern,
    "dry_run": values.boolean,
}


def prepare(task: Settings, catalog: Settings) -> Run:
    arguments = Arguments(task, _PARSERS, required=("dirs",))
    roots = Roots(task, catalog, arguments.fixed)

    def resolve(path: str) -> str:
        real = roots.resolve("dirs", path)
        if os.path.islink(os.path.normpath(roots.absolute(path))):
            raise Fail(
                f"args.dirs: {quoted(path, 300)} is a symlink, which clean never follows; "
                "give the folder itself"
            )
        return real

    def clean(args: Any) -> dict[str, int]:
        given = arguments.merged({"dirs": args} if args and isinstance(args, list) else args)
        _check_job_arguments(given, arguments.fixed)
        real_paths = {path: resolve(path) for path in given["dirs"]}
        sweep = _Sweep(given)
        counts = {path: sweep.clean(real) for path, real in real_paths.items()}
        sweep.raise_problems()
        return counts

    return clean


def _check_job_arguments(given: dict[str, Any], fixed: dict[str, Any]) -> None:
    """In folders that the catalog chose, a job may remove less than the task would, never more."""
    widens = {"expires": given.get("expires", _WEEK) < _WEEK, "recursive": given.get("recursive")}
    for name in widens:
        if widens[name] and name not in fixed and "dirs" in fixed:
            raise Fail(
                f"args.{name}: a job cannot remove more from the dirs that the catalog fixes; "
                'set it under the task\'s "args"'
            )


class _Sweep:
    """Goes on past what it cannot remove, so that one stuck file does not let a disk fill."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._cutoff = time.time() - given.get("expires", _WEEK)
        self._recursive = given.get("recursive", False)
        self._pattern = given.get("pattern")
        self._dry_run = given.get("dry_run", False)
        self._removed = 0
        self._problem_count = 0
        self._problems: list[str] = []

    def clean(self, path: str) -> int:
        before = self._removed
        try:
            with folders.opened(path) as top:
                self._clean_under(top, path)
        except OSError as error:
            self._note("read", path, error)
        return self._removed - before

    def _clean_under(self, top: int, path: str) -> None:
        def unreadable(relative: str, error: OSError) -> None:
            self._note("read", f"{path}/{relative}", error)

        job = current_job()
        for folder, prefix, entry in folders.walk(top, unreadable, self._recursive):
            if self._pattern and not self._pattern.match(entry.name):
                continue
            try:
                status = entry.stat(follow_symlinks=False)
                if status.st_mtime >= self._cutoff or status.st_atime >= self._cutoff:
                    continue
                if not stat.S_ISREG(status.st_mode):
                    continue
                if not self._dry_run:
                    os.unlink(entry.name, dir_fd=folder)
            except FileNotFoundError:
                continue
            except OSError as error:
                self._note("remove", f"{path}/{prefix}{entry.name}", error)
                continue
            self._removed += 1
            if not self._removed % 1000:
                job.progress(self._removed)

    def _note(self, verb: str, path: str, error: OSError) -> None:
        self._problem_count += 1
        if self._problem_count <= _PROBLEMS_NAMED:
            self._problems.append(folders.trouble(verb, path, error))

    def raise_problems(self) -> None:
        if self._problems:
            unnamed = self._problem_count - len(self._problems)
            more = [f"and {unnamed} more"] if unnamed else []
            done = f"files {'to remove' if self._dry_run else 'removed'}: {self._removed}"
            raise OSError("; ".join([*self._problems, *more, done]))
