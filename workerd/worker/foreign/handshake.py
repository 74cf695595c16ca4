"""The first line each way: which tasks the program is asked to run, and which it can."""

from __future__ import annotations

import re

from workerd.core.jsontext import encode
from workerd.protocol import lines
from workerd.worker.foreign.program import BrokenProtocol, Program
from workerd.worker.problems import Problems
from workerd.worker.task_classes import task_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_READY = {"problems": dict, "found": list, "concurrent": bool}


class Offer:
    """The tasks that the program can run, and every problem met. Raises BrokenProtocol."""

    def __init__(self, program: Program, setup: dict[str, Any]) -> None:
        self._setup = setup
        self.tasks: dict[str, dict[str, Any]] = {}  # the settings of each
        self.found: dict[str, dict[str, Any]] = {}
        self.problems = Problems()
        own = {name: task for name, task in setup["tasks"].items() if task["runner"] != "command"}
        calls = {name: task["call"] for name, task in own.items() if task["call"]}
        hello = {"tasks": calls, "discover": setup["discover"], "check": setup["only_load"]}
        program.send("hello", lines.VERSION, encode(hello))
        ready = _ready(program)
        self.is_concurrent = ready.get("concurrent", False)
        for call in ready.get("found", []):
            self._add_found(str(call))
        refused = {name: str(text) for name, text in ready.get("problems", {}).items()}
        for name in dict.fromkeys([*calls, *self.found]):
            self._add(name, own.get(name, setup["blank_task"]), refused.pop(name, ""))
        if setup["discover"] and "found" not in ready:
            refused["discover"] = "this worker discovers nothing; give each task a `call`"
        for key, why in refused.items():
            self.problems.add(setup["worker_place"], f"{key}: {why}")
        self.found_all = not refused

    def _add_found(self, call: str) -> None:
        word = re.split(r"\W", call)[-1]
        name = task_name(word) or word
        if name in self._setup["tasks_of_others"]:
            return
        other = self.found.setdefault(name, {"call": call, "place": self._setup["file"]})["call"]
        if other != call:
            problem = f'{other} and {call} would both be the task "{name}"; rename one'
            self.problems.add(self._setup["worker_place"], problem)

    def _add(self, name: str, settings: dict[str, Any], problem: str) -> None:
        if not problem and settings["concurrency"] > 1 and not self.is_concurrent:
            problem = "concurrency: this worker runs one job at a time; raise its pool's size"
        if problem:
            self.problems.add_of_task(name, settings["place"] or self._setup["file"], problem)
        else:
            self.tasks[name] = settings | {"call": settings["call"] or self.found[name]["call"]}


def _ready(program: Program) -> dict[str, Any]:
    while not (received := program.receive()):
        pass
    try:
        verb, version, rest = lines.parse(received[0])
        if verb != "ready":
            raise ValueError(f"its first line must be: ready {lines.VERSION} {{}}")
        if version != lines.VERSION:
            raise ValueError(f"it speaks version {version}, and this workerd {lines.VERSION}")
        ready = lines.fields(rest, _READY)
    except ValueError as error:
        raise BrokenProtocol(lines.blame(received[0], error)) from None
    program.put_back(received[1:])
    return ready
