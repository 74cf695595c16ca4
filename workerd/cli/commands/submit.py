"""Submit a job. Prints its id, or with --wait its result."""

import time
from argparse import ArgumentParser, Namespace

from workerd.cli import output
from workerd.cli.job_arguments import add_job_arguments, args_of, print_result
from workerd.cli.locate import catalog_of
from workerd.client import Client, JobFailed
from workerd.config.nodes import describes
from workerd.core.errors import UsageError
from workerd.core.jsontext import encode
from workerd.core.request import OPTIONS, Rejection, Request, decode
from workerd.core.validate import Validator
from workerd.spool.layout import make_spool

_FLAGS = [name for name in OPTIONS if name != "meta"]


def add_arguments(parser: ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument(
        "--wait", action="store_true", help="wait for the end; fail if the job does"
    )
    for name in _FLAGS:
        action = {"reply": "store_const", "after": "append"}.get(name, "store")
        text = describes(Request.__annotations__[name]).replace("`", "")
        parser.add_argument(
            f"--{name.replace('_', '-')}", action=action, const=name == "reply" or None, help=text
        )
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    catalog = catalog_of(args)
    args.reply = args.reply or args.wait or None
    job = {"task": args.task, "args": args_of(args)}
    job |= {name: getattr(args, name) for name in _FLAGS if getattr(args, name) is not None}
    checked: object = decode(encode(job).encode())
    if isinstance(checked, Request) and not catalog.discover:
        checked = Validator(catalog).job(checked, "", "", time.time())
    if isinstance(checked, Rejection):
        raise UsageError(checked.reason)
    make_spool(catalog.spool)
    handle = Client(catalog.spool).submit_many([job])[0]
    if not args.wait:
        output.print_json({"id": handle.id}) if args.json else print(handle.id)
        return 0
    record = handle.wait()
    if args.json:
        output.print_json(record)
    if record["state"] != "succeeded":
        raise JobFailed(record)
    if not args.json:
        print_result(record["result"])
    return 0
