"""Which paths a job may give."""

import os
from collections.abc import Container

from workerd.api.context import Fail
from workerd.builtins import Settings
from workerd.core.errors import quoted


class Roots:
    def __init__(self, task: Settings, catalog: Settings, fixed: Container[str]) -> None:
        self._roots: list[str] = task["roots"]
        self._folder: str = catalog["folder"]
        self._fixed = fixed

    def absolute(self, path: str) -> str:
        return os.path.join(self._folder, path)

    def resolve(self, argument: str, path: str) -> str:
        """`path` with no symlink left in it. Open it so that none is followed."""
        real = os.path.realpath(self.absolute(path))
        if argument in self._fixed:
            return real
        if not self._roots:
            raise Fail(
                f'args.{argument}: a job may give a path only inside the task\'s "roots", and it '
                'has none; in the catalog, add "roots" or fix the path under "args"'
            )
        # A loop of symlinks makes realpath give up, and leave later ones unresolved.
        settled = real == os.path.realpath(real)
        roots = map(os.path.realpath, self._roots)
        if not settled or not any(os.path.commonpath([root, real]) == root for root in roots):
            raise Fail(
                f"args.{argument}: {quoted(path, 300)} does not resolve inside the task's "
                f'"roots" in the catalog: {", ".join(self._roots)}'
            )
        return real
