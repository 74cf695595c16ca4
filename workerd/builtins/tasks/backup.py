"""backup: zip a folder, and replace the old archive only when the new one is whole."""

import os
import re
from contextlib import ExitStack, suppress
from typing import Any

from workerd.api.context import Fail
from workerd.builtins import Run, Settings, folders
from workerd.builtins.archive import Unreadable, write_archive
from workerd.builtins.arguments import Arguments, Parser, text
from workerd.builtins.roots import Roots
from workerd.core.errors import quoted
from workerd.core.parsing import values

_PARSERS: dict[str, Parser] = {"source": text, "zip": text, "keep": values.positive}
_OWNER_ONLY = 0o600  # an archive may hold files that few could read


def prepare(task: Settings, catalog: Settings) -> Run:
    arguments = Arguments(task, _PARSERS, required=("source", "zip"))
    roots = Roots(task, catalog, arguments.fixed)

    def backup(args: Any) -> dict[str, Any]:
        given = arguments.merged(args)
        if "keep" in given and "keep" not in arguments.fixed and "zip" in arguments.fixed:
            raise Fail(
                "args.keep: a job cannot remove copies of the zip that the catalog fixes; "
                'set it under the task\'s "args"'
            )
        source, target = (roots.resolve(name, given[name]) for name in ("source", "zip"))
        if os.path.isdir(target) or given["zip"].endswith("/"):
            raise Fail(f"args.zip: {quoted(given['zip'], 300)} is a folder; name the archive")
        try:
            return _back_up(source, target, given.get("keep"))
        except Unreadable as error:
            path = os.path.join(source, error.path).rstrip("/")
            raise OSError(folders.trouble("read", path, error.cause)) from None
        except OSError as error:
            raise OSError(folders.trouble("write", target, error)) from None

    return backup


def _back_up(source: str, target: str, keep: int | None) -> dict[str, Any]:
    parent_path, name = os.path.split(target)
    generation = re.compile(rf"{re.escape(name)}(?:\.([1-9][0-9]*))?")
    with ExitStack() as stack:
        try:
            top = stack.enter_context(folders.opened(source))
        except OSError as error:
            raise Unreadable("", error) from None
        folder = stack.enter_context(folders.opened(parent_path, create=True))

        def is_own(parent: int, entry: str) -> bool:
            if entry.startswith(name) and generation.fullmatch(entry):
                return os.path.sameopenfile(parent, folder)
            return entry.startswith(folders.PARTIAL)

        def rotate() -> None:
            if keep:
                found = filter(None, map(generation.fullmatch, os.listdir(folder)))
                _rotate(folder, name, [int(match[1] or 0) for match in found], keep)

        file = stack.enter_context(folders.replacing(folder, name, _OWNER_ONLY, rotate))
        counts = write_archive(top, file, is_own)
        return {"zip": target, "size": file.tell(), **counts}


def _rotate(folder: int, name: str, ages: list[int], keep: int) -> None:
    """Age each archive by one: NAME is 0, NAME.1 is 1. At most `keep - 1` stay."""
    at: dict[str, Any] = {"src_dir_fd": folder, "dst_dir_fd": folder}
    if 0 not in ages:
        return
    for age in sorted(filter(None, ages), reverse=True):
        with suppress(FileNotFoundError):  # another job rotates the same archive
            if age + 1 < keep:
                os.replace(f"{name}.{age}", f"{name}.{age + 1}", **at)
            else:
                os.unlink(f"{name}.{age}", dir_fd=folder)
    if keep > 1:
        try:
            os.link(name, f"{name}.1", follow_symlinks=False, **at)  # so NAME is never absent
        except OSError:  # a file system with no hard links
            os.replace(name, f"{name}.1", **at)
