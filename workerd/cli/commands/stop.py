"""Let running jobs end, stop the daemon, and return once it has gone."""

import contextlib
from argparse import ArgumentParser, Namespace

from workerd.cli.locate import running_catalog_of
from workerd.linux.processes import wait_for_exit
from workerd.operate import ask


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--now", action="store_true", help="kill running jobs; they run again later"
    )


def run(args: Namespace) -> int:
    pid = ask(running_catalog_of(args, as_caller=True).state, "stop", now=args.now)
    with contextlib.suppress(ProcessLookupError):
        if not wait_for_exit(pid, 1):
            print("waiting for running jobs; `workerd stop --now` cuts them off", flush=True)
            wait_for_exit(pid, None)
    print("workerd has stopped")
    return 0
