"""Run one job in this terminal as a worker would, with no daemon and nothing stored."""

import json
import os
import socket
import sys
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from workerd.cli import output
from workerd.cli.job_arguments import add_job_arguments, args_of, print_result
from workerd.config.find import find_catalog
from workerd.config.load import Loader
from workerd.core.catalog import DEFAULT_POOL, Catalog
from workerd.core.errors import UsageError, WorkerdError
from workerd.core.ids import new_id
from workerd.core.job import Job
from workerd.core.jsontext import encode
from workerd.core.parsing.values import too_slow
from workerd.core.pools import Runner, pool_of, runner_of
from workerd.core.request import Rejection, decode
from workerd.core.validate import Validator
from workerd.linux import libc, processes
from workerd.master.launchers import Launchers, launchers_of_a_command
from workerd.master.loop import Loop, Receiver
from workerd.master.pools.rollout import load_task_code
from workerd.protocol import wire


def add_arguments(parser: ArgumentParser) -> None:
    add_job_arguments(parser)
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    loader = Loader(find_catalog(args.config))
    catalog = loader.catalog
    try:
        with launchers_of_a_command(catalog) as launchers:
            load_task_code(loader, launchers, only_for=args.task)
            job = _job_of(args, catalog)
            ending = _attempt(catalog, job, launchers)
    finally:
        processes.end_children()
    failure = ending.get("error")
    if args.json:
        state = "failed" if failure else "succeeded"
        output.print_json({"state": state, "result": None, "error": None, **ending})
    if failure:
        raise WorkerdError(failure.get("traceback") or failure["message"])
    if "result_omitted" in ending:
        print(f"it succeeded, with no result: {ending['result_omitted']}", file=sys.stderr)
    elif not args.json and catalog.tasks[job.task].result != "none":
        print_result(ending["result"])
    return 0


def _job_of(args: Namespace, catalog: Catalog) -> Job:
    try:
        request = decode(encode({"task": args.task, "args": args_of(args)}).encode())
    except ValueError as error:
        raise UsageError(f"args: {error}") from None
    if isinstance(request, Rejection):
        raise UsageError(request.reason)
    job = Validator(catalog, trusted=True).job(request, new_id(), "try", 0)
    if isinstance(job, Rejection):
        raise UsageError(job.reason)
    if job.notes and job.notes.gathers:
        raise UsageError("a multi job only makes other jobs; try one of those, or submit it")
    return job


def _attempt(catalog: Catalog, job: Job, launchers: Launchers) -> dict[str, Any]:
    """Those fields of a record that say how it ended. What the job prints goes to stderr."""
    libc.become_subreaper()
    loop, task = Loop(), catalog.tasks[job.task]
    launcher = launchers.of_pool(loop, catalog, pool_of(task) or DEFAULT_POOL)
    report, their_report = socket.socketpair()
    their_lifeline, _lifeline = os.pipe()
    order = wire.dumps((job.id, job.task, job.args, runner_of(task) is Runner.COMMAND))
    descriptors = {
        "job": libc.memory_file("job", order),
        "report": their_report.fileno(),
        "lifeline": their_lifeline,
    }
    frames: list[tuple[int, str]] = []
    exits: list[int] = []
    receiver = Receiver(loop, report, tuple[int, str], lambda *frame: frames.append(frame))
    launcher.start("trial", {"only_load": False}, descriptors, exits.append)
    deadline = time.monotonic() + task.timeout
    while not exits and time.monotonic() < deadline:
        loop.turn(deadline)
    while receiver.read():
        pass
    if frames:
        return _ending_of(*frames[0])
    if exits:
        death = processes.describe_exit(exits[0])
        return {"error": {"kind": "crash", "message": f"its worker {death}"}}
    return {"error": {"kind": "timeout", "message": too_slow(task.timeout)}}


def _ending_of(kind: int, body: str) -> dict[str, Any]:
    if kind == wire.RESULT_OMITTED:
        return {"result_omitted": body}
    if kind == wire.YIELDED:
        return {"error": {"kind": "interrupted", "message": "it asked to go on later"}}
    value = json.loads(body or "null")
    return {"error": value[0]} if kind == wire.FAILED else {"result": value}
