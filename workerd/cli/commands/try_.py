"""Run one job in this terminal as a worker would, with no daemon and nothing stored."""

import json
import marshal
import os
import select
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from workerd.account import become_user
from workerd.cli import output
from workerd.cli.job_arguments import add_job_arguments, args_of, print_result
from workerd.config.environment import task_environment
from workerd.config.find import find_catalog
from workerd.config.load import Loader
from workerd.config.worker_setup import worker_command, worker_setup
from workerd.core.catalog import DEFAULT_POOL, Catalog
from workerd.core.errors import UsageError, WorkerdError
from workerd.core.ids import new_id
from workerd.core.job import Job
from workerd.core.jsontext import encode
from workerd.core.parsing.values import too_slow
from workerd.core.pools import Runner, pool_of, pools_of, runner_of
from workerd.core.request import Request, decode
from workerd.core.validate import Validator
from workerd.linux import libc, processes
from workerd.master.pools.rollout import load_task_code
from workerd.master.spawn import spawn
from workerd.protocol import wire


def add_arguments(parser: ArgumentParser) -> None:
    add_job_arguments(parser)
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    loader = Loader(find_catalog(args.config))
    catalog = loader.catalog
    become_user(catalog, make_folders=False)
    load_task_code(loader, only_for=args.task)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        request = decode(encode({"task": args.task, "args": args_of(args)}).encode())
    except ValueError as error:
        raise UsageError(f"args: {error}") from None
    job = (
        Validator(catalog).job(request, new_id(), "try", 0)
        if isinstance(request, Request)
        else request
    )
    if not isinstance(job, Job):
        raise UsageError(job.reason)
    if job.notes and job.notes.gathers:
        raise UsageError("a multi job only makes other jobs; try one of those, or submit it")
    ending = _attempt(catalog, job)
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


def _attempt(catalog: Catalog, job: Job) -> dict[str, Any]:
    """Those fields of a record that say how it ended. What the job prints goes to stderr."""
    libc.become_subreaper()
    task = catalog.tasks[job.task]
    pool = pool_of(task) or DEFAULT_POOL
    (report, their_report), (their_lifeline, _lifeline) = os.pipe(), os.pipe()
    order = (job.id, job.task, job.args, runner_of(task) is Runner.COMMAND)
    pid = spawn(
        worker_command(catalog, pool, "workerd.worker.trial"),
        task_environment(catalog, pools_of(catalog)[pool]),
        {"report": their_report, "lifeline": their_lifeline},
        worker_setup(catalog, pool) | {"job": order, "only_load": False},
    )
    os.close(their_report)
    deadline, buffer = time.monotonic() + task.timeout, bytearray()
    try:
        while select.select([report], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (data := os.read(report, 1 << 16)):
                death = processes.describe_exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                return {"error": {"kind": "crash", "message": f"its worker {death}"}}
            buffer += data
            for kind, body in map(marshal.loads, wire.split_messages(buffer)):
                processes.wait_for_exit(pid, max(deadline - time.monotonic(), 0))
                if kind == wire.RESULT_OMITTED:
                    return {"result_omitted": body.decode()}
                value = json.loads(body or "null")
                return {"error": value[0]} if kind == wire.FAILED else {"result": value}
        return {"error": {"kind": "timeout", "message": too_slow(task.timeout)}}
    finally:
        sys.stderr.flush()
        processes.end_children()
