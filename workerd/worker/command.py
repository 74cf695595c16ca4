"""A task that is a command: find its program, and fill in each job's arguments."""

from __future__ import annotations

import os

from workerd.api.context import Ended
from workerd.builtins.program import run_program
from workerd.core import placeholders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def find_program(name: str, folders: list[str], env: dict[str, str]) -> str:
    """In `folders` if the name has a slash, and else on PATH. Raises ValueError."""
    search = env.get("PATH", "")
    where = f"in {folders[0]}"
    if "/" not in name:
        folders = search.split(":")
        where = f"on PATH ({search}); give its path, or set env.PATH"
    files = [path for each in folders if os.path.isfile(path := os.path.join(each, name))]
    for path in files:
        if os.access(path, os.X_OK):
            return path
    if files:
        raise ValueError(f"{files[0]} is not executable; chmod +x it, or name its interpreter")
    raise ValueError(f'the command "{name}" was not found {where}')


class Command:
    def __init__(self, settings: dict[str, Any], cwd: str, setup: dict[str, Any]) -> None:
        self._settings = settings
        self._folders = [cwd, setup["release_folder"]]
        self._limits = setup["limits"]
        self._env = {**os.environ, **settings["env"]}
        self._program = ""

    def find_program(self) -> None:
        name = placeholders.fill(self._settings["command"][:1], None, True)[0]
        self._program = find_program(name, self._folders, self._env)

    def run(self, args: Any) -> Any:
        settings = self._settings
        if settings["args"]:
            args = {**args, **settings["args"]} if isinstance(args, dict) else settings["args"]
        try:
            argv = placeholders.fill(settings["command"], args, settings["allow_options"])
        except ValueError as error:
            raise Ended("rejected", str(error), retry=False) from None
        try:
            if not self._program:
                self.find_program()
        except ValueError as error:
            raise Ended("exit", str(error)) from None
        return run_program(self._program, argv, self._env, args, settings["result"], self._limits)
