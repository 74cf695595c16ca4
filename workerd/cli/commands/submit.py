"""Submit a job. Prints its id, or with --wait its result.

With no task, the jobs are read from stdin, as JSON. With --each, every line of stdin makes a job.
If any job is at fault, none is submitted.
"""

import math
import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw

from workerd.api.client import Client
from workerd.api.client.batch import Batch
from workerd.api.client.client import client_of, client_over
from workerd.api.client.spool import Spool
from workerd.cli import output
from workerd.cli.job_arguments import add_job_arguments, args_of
from workerd.cli.locate import catalog_of
from workerd.config.nodes import describes
from workerd.core.catalog import Catalog, Limits, Task
from workerd.core.errors import UsageError
from workerd.core.jsontext import encode
from workerd.core.parsing import values
from workerd.core.pools import discovers
from workerd.core.request import OPTIONS, Rejection, Request
from workerd.core.validate import Validator
from workerd.core.verbs import VERBS

_FLAGS = [name for name in OPTIONS if name not in ("meta", "revision")]
_SWITCHES = ("reply", "replace")
_MOST_PROBLEMS = 20


def add_arguments(parser: ArgumentParser) -> None:
    add_job_arguments(parser, optional_task=True)
    add = parser.add_argument
    add("--each", nargs="?", const="", metavar="KEY", help="a job a line of stdin, given as KEY")
    add("-0", "--null", action="store_true", help="with --each: NUL ends a line, as from -print0")
    add("--json-lines", action="store_true", help="with --each: a line is JSON, not text")
    add("--wait", action="store_true", help="wait for the end; fail if a job does")
    add("--timeout", type=values.duration, default=math.inf, help="how long --wait waits")
    add("--spool", metavar="DIR", help="drop the jobs here, and read no catalog")
    add("--url", help="send the jobs to this API, with the token in $WORKERD_TOKEN")
    for name in _FLAGS:
        flag = f"--{name.replace('_', '-')}"
        text = describes(Request.__annotations__[name]).replace("`", "")
        if name in _SWITCHES:
            add(flag, action="store_const", const=True, help=text)
        else:
            add(flag, action="append" if name == "after" else "store", help=text)
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    catalog = None if args.spool or args.url else catalog_of(args, as_caller=True)
    args.many = args.each is not None or args.task in (None, "-")
    batch, tasks = _batch(_requests(args, catalog.limits if catalog else Limits()), args, catalog)
    if not batch.ids:
        print("stdin holds no job", file=sys.stderr)
    if catalog and catalog.spool and not catalog.user and not os.path.lexists(catalog.spool):
        from workerd.spool.layout import make_spool

        make_spool(catalog.spool, catalog.submitters)
    client = _client_for(catalog, tasks) if catalog else Client(args.spool, url=args.url)
    handles = client.send(batch)
    if args.wait:
        from workerd.cli.waiting import Absence, wait_for

        file = client.route.file_of(batch) if isinstance(client.route, Spool) else ""
        return wait_for(handles, args, Absence(catalog.state if catalog else "", file))
    if args.json:
        output.print_json({"ids": batch.ids} if args.many else {"id": batch.ids[0]})
    elif handles:
        print("\n".join(batch.ids))
    return 0


def _client_for(catalog: Catalog, tasks: set[str]) -> Client:
    if all(catalog.tasks.get(name, catalog.defaults).submit for name in tasks):
        return client_of(catalog)
    from workerd.cli.operator_route import OperatorRoute

    return client_over(OperatorRoute(catalog))


def _requests(args: Namespace, limits: Limits) -> Iterable[tuple[str, Request | Rejection]]:
    if args.each is None and (args.null or args.json_lines):
        raise UsageError("-0 and --json-lines go with --each")
    if not args.wait and args.timeout != math.inf:
        raise UsageError("--timeout goes with --wait; a task's own timeout is in the catalog")
    if not args.many:
        try:
            return [("", Request(args.task, Raw(encode(args_of(args)))))]
        except ValueError as error:
            raise UsageError(f"args: {error}") from None
    from workerd.cli import piped_jobs

    if args.id:
        raise UsageError("--id names one job; with several, give each its own in JSON")
    if args.each is None:
        if args.pairs or args.args:
            raise UsageError("arguments need a task; jobs from stdin bring their own")
        return piped_jobs.whole_jobs(limits.job)
    if args.task in (None, "-") or "=" in args.each:
        raise UsageError("write: workerd submit TASK [KEY=VALUE ...] --each [KEY]")
    return piped_jobs.one_a_line(args)


def _batch(
    requests: Iterable[tuple[str, Request | Rejection]], args: Namespace, catalog: Catalog | None
) -> tuple[Batch, set[str]]:
    """With the tasks that it names. Flags give the fields that a job leaves out."""
    batch = Batch()
    tasks = set()
    problems = []
    now = time.time()
    flags = {name: getattr(args, name) for name in _FLAGS if getattr(args, name) is not None}
    validators: dict[tuple[str, Any], Validator] = {}
    for place, request in requests:
        checked: object = request
        if isinstance(request, Request):
            given = {n: each for n in OPTIONS if (each := getattr(request, n)) is not None}
            fields = flags | given | ({"reply": True} if args.wait else {})
            key = (request.task, str(fields.get("queue")))
            if key not in validators:
                validators[key] = _validator(catalog, *key)
            check = validators[key].verb if request.task in VERBS else validators[key].job
            checked = check(Request(request.task, request.args, **fields), "", "", now)
            if not isinstance(checked, Rejection):
                line = msgspec.json.format(request.args, indent=-1).decode()
                batch.add({"task": request.task, **fields}, line)
                tasks.add(checked.task)
        if isinstance(checked, Rejection):
            problems.append(place + checked.reason)
            if len(problems) == _MOST_PROBLEMS:
                break
    if problems:
        if args.many:
            problems.append("nothing was submitted")
        raise UsageError("\n".join(problems))
    return batch, tasks


def _validator(catalog: Catalog | None, task: str, queue: str) -> Validator:
    """Takes on trust the names that only the daemon can know."""
    if catalog is None:
        return Validator(Catalog(tasks={task: Task()}, queues=dict.fromkeys([queue])))  # type: ignore[arg-type]
    if discovers(catalog) and task not in catalog.tasks:
        catalog = msgspec.structs.replace(catalog, tasks={**catalog.tasks, task: Task()})
    return Validator(catalog, trusted=True)  # whether this user is an operator, the daemon knows
