"""Run one job in this terminal as a worker would, with no daemon and nothing stored."""

import json
import marshal
import os
import select
import signal
import sys
import time
from argparse import ArgumentParser, Namespace

from workerd.account import become_user
from workerd.cli import output
from workerd.cli.job_arguments import add_job_arguments, args_of, print_result
from workerd.config.environment import task_environment
from workerd.config.find import find_catalog
from workerd.config.load import Loader
from workerd.core.catalog import Catalog
from workerd.core.errors import UsageError, WorkerdError
from workerd.core.ids import new_id
from workerd.core.job import Job
from workerd.core.jsontext import encode
from workerd.core.parsing.values import too_slow
from workerd.core.request import Request, decode
from workerd.core.validate import Validator
from workerd.linux import libc, processes
from workerd.master.pools.template import load_task_code
from workerd.master.spawn import spawn
from workerd.protocol import wire


def add_arguments(parser: ArgumentParser) -> None:
    add_job_arguments(parser)
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    loader = Loader(find_catalog(args.config))
    catalog = loader.catalog
    become_user(catalog, make_folders=False)
    load_task_code(loader)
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
    result, error_details = _attempt(catalog, job)
    if args.json:
        state = "failed" if error_details else "succeeded"
        output.print_json({"state": state, "result": result, "error": error_details})
    if error_details:
        raise WorkerdError(error_details.get("traceback") or error_details["message"])
    if not args.json and catalog.tasks[job.task].result != "none":
        print_result(result)
    return 0


def _attempt(catalog: Catalog, job: Job) -> tuple[object, dict[str, str] | None]:
    """The result or the error. What the job prints goes to stderr, apart from its result."""
    libc.become_subreaper()
    (report, their_report), (their_lifeline, _lifeline) = os.pipe(), os.pipe()
    env, theirs = task_environment(catalog), [their_report, their_lifeline]
    pid = spawn("workerd.worker.trial", catalog, env, theirs, job=(job.id, job.task, job.args))
    os.close(their_report)
    timeout = catalog.tasks[job.task].timeout
    deadline, buffer = time.monotonic() + timeout, bytearray()
    try:
        while select.select([report], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (data := os.read(report, 1 << 16)):
                death = processes.describe_exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                return None, {"kind": "crash", "message": f"its worker {death}"}
            buffer += data
            for kind, body in map(marshal.loads, wire.split_messages(buffer)):
                value = json.loads(body or "null")
                return (None, value[0]) if kind == wire.FAILED else (value, None)
        message = too_slow(timeout)
        return None, {"kind": "timeout", "message": message}
    finally:
        sys.stderr.flush()
        processes.end_children()
