"""A task that is a command: find its program, and fill in each job's arguments."""

from __future__ import annotations

import os

from workerd.api.context import Ended
from workerd.builtins.program import find_program, run_program
from workerd.core import placeholders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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
