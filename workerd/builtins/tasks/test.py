"""test: a smoke test that takes a while and shows which process ran it."""

import os
import random
import time
from typing import Any

from workerd.builtins import Run, Settings
from workerd.builtins.arguments import Arguments, as_text
from workerd.core.parsing import values


def prepare(task: Settings, catalog: Settings) -> Run:
    arguments = Arguments(task, {"data": as_text, "seconds": values.duration})

    def test(args: Any) -> str:
        given = arguments.merged(args)
        time.sleep(given.get("seconds", random.uniform(1, 5)))
        data = given.get("data", "")
        return f"{data[:1].upper()}{data[1:]}.PID:{os.getpid()}"

    return test
