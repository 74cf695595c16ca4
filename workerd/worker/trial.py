"""`workerd try`: one job, run as a worker would run it, with the terminal as its log."""

from __future__ import annotations

import json
import os
import sys

from workerd.api import hooks
from workerd.api.context import RunningJob
from workerd.linux import libc, processes
from workerd.linux.files import write_all
from workerd.protocol import wire
from workerd.worker.attempt import Attempts
from workerd.worker.surroundings import Surroundings
from workerd.worker.tasks import load_tasks
from workerd.worker.template import read_setup


class _Terminal:
    def __init__(self, spool: str) -> None:
        self.spool = spool

    def progress(self, seq: int, report: str) -> None:
        done, total, message = json.loads(report).values()
        print(f"progress: {done}{f'/{total}' if total else ''} {message or ''}", file=sys.stderr)

    def checkpoint(self, seq: int, saved: str) -> bool:
        return True


def main() -> None:
    setup = read_setup()
    catalog, (report, lifeline) = setup["catalog"], setup["descriptors"]
    for descriptor in setup["descriptors"]:
        os.set_inheritable(descriptor, False)
    libc.become_subreaper()
    processes.die_with(lifeline)
    os.dup2(2, 1)
    libc.drop_capabilities()
    tasks, _, problems = load_tasks(catalog)
    assert not problems, problems
    id, name, args = setup["job"]
    attempts = Attempts(catalog["limits"])
    attempts.run_hooks(hooks.START)
    surroundings = Surroundings(os.dup(1))
    surroundings.enter(tasks[name])
    job = RunningJob(_Terminal(catalog["spool"]), 0, id, name, 1, None)
    ending = attempts.run(tasks[name], job, args)
    surroundings.leave()
    attempts.run_hooks(hooks.EXIT)
    processes.end_children()
    write_all(report, wire.message(*ending))
    os._exit(0)
