"""`workerd try`: one job, run as a worker would run it, with the terminal as its log."""

from __future__ import annotations

import contextlib
import json
import marshal
import os
import sys

from workerd.api import hooks, threads
from workerd.api.context import RunningJob
from workerd.api.steps.unstored import UnstoredSteps
from workerd.api.steps.workflow import Workflow, workflow_of
from workerd.core.jsontext import check_limits
from workerd.linux import libc, lifeline, processes
from workerd.linux.files import write_all
from workerd.protocol import wire
from workerd.worker import shutdown
from workerd.worker.attempt import Attempts
from workerd.worker.children import Children
from workerd.worker.failures import failure
from workerd.worker.foreign.program import BrokenProtocol, Exited, Program
from workerd.worker.foreign.session import Session, broke_protocol
from workerd.worker.surroundings import Surroundings, keep_info_logs, read_setup
from workerd.worker.tasks import TaskCode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from workerd.worker.channel import Order


class _Terminal:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.spool: str = setup["spool"]
        self._limits = setup["limits"]

    def progress(self, seq: int, report: str) -> None:
        done, total, message = json.loads(report).values()
        print(f"progress: {done}{f'/{total}' if total else ''} {message or ''}", file=sys.stderr)

    def checkpoint(self, seq: int, saved: str) -> bool:
        check_limits(saved, self._limits["result"], self._limits["nesting"])
        return True

    def workflow_of(self, job: RunningJob) -> Workflow:
        return workflow_of(job, lambda: UnstoredSteps(skips_sleeps=True, limits=self._limits))


def main() -> None:
    setup = read_setup()
    with open(setup["descriptors"]["job"], "rb") as job_file:
        id, name, args, runs_commands = marshal.load(job_file)
    libc.become_subreaper()
    lifeline.hold(setup["descriptors"]["lifeline"])
    if setup["worker"] and not runs_commands:
        _try_in_program(setup, (1, id, name, args, 1, None, False))
    code = TaskCode(setup, check=True)
    if runs_commands:
        code.load_commands()
    else:
        code.load_python()
    task, attempts = code.tasks[name], Attempts(setup["limits"])
    attempts.loop.adopt()
    attempts.run_hooks(hooks.START)
    attempts.loop.keep_tasks()
    keep_info_logs()
    threads.track()
    children, surroundings = Children(not runs_commands), Surroundings(os.dup(1), setup["umask"])
    surroundings.enter(task)
    job = RunningJob(_Terminal(setup), 0, id, name, 1, None)
    ending = attempts.run(task, job, args)
    threads.wait_for(job)
    attempts.loop.reset()
    surroundings.leave()
    _report(setup, *ending)
    _wait_for_what_is_left(children)
    attempts.run_hooks(hooks.EXIT)
    shutdown.run_exit_functions()
    _exit()


def _try_in_program(setup: dict[str, Any], order: Order) -> NoReturn:
    try:
        program = Program(setup)
        session = Session(program, _Terminal(setup), setup)
        children = Children(has_libraries=False)
        session.begin(order)
        while session.running:
            for line in program.receive():
                match session.hear(line):
                    case (wire.OUTPUT, _, text, _):
                        write_all(2, text)
                    case (kind, _, body, _) if not session.running:
                        _report(setup, kind, body)
                        break
            session.answer_all()
    except BrokenProtocol as error:
        processes.end_children()
        _report(setup, *failure(broke_protocol(error)))
        _exit()
    except Exited as ending:
        shutdown.exit_like(ending.code)
    _wait_for_what_is_left(children)
    program.finish()
    _exit()


def _report(setup: dict[str, Any], kind: int, body: bytes) -> None:
    write_all(setup["descriptors"]["report"], wire.message_for_master(kind, body.decode()))


def _wait_for_what_is_left(children: Children) -> None:
    while left := children.left_running():
        print(f"waiting for the processes that it left running: {left}", file=sys.stderr)
        with contextlib.suppress(ProcessLookupError):
            processes.wait_for_exit(left[0], None)


def _exit() -> NoReturn:
    if helpers := processes.tree(os.getpid())[1:]:
        shutdown.wait_for_processes(helpers, lock=None)
    os._exit(0)
