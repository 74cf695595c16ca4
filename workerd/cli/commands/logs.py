"""Print what a job has printed, attempt by attempt."""

import sys
import time
from argparse import ArgumentParser, Namespace

from workerd.cli import output
from workerd.cli.commands.show import no_such_job
from workerd.cli.locate import running_catalog_of
from workerd.core.errors import printable
from workerd.core.job import ENDED
from workerd.core.output import unseen
from workerd.store.queries.reader import Reader


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the job")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    reader = Reader(running_catalog_of(args))
    shown: dict[int, int] = {}
    patience = time.monotonic() + 2  # a job that was only just dropped
    while True:
        found = reader.output(args.id)
        if found is None and not (args.follow and time.monotonic() < patience):
            raise no_such_job(args.id)
        state, attempts = found or ("", {})
        if not args.json:
            _print_unseen(attempts, shown)
        if not args.follow or state in ENDED:
            break
        time.sleep(0.2)
    if args.json:
        output.print_json(
            [
                {"attempt": n, "output": kept.decode(errors="replace")}
                for n, kept in attempts.items()
            ]
        )
    return 0


def _print_unseen(attempts: dict[int, bytes], shown: dict[int, int]) -> None:
    """`shown` counts the bytes of each attempt that have been printed."""
    for number, kept in attempts.items():
        if number not in shown and (number > 1 or len(attempts) > 1):
            print(f"--- attempt {number}", file=sys.stderr, flush=True)
        data, shown[number] = unseen(kept, shown.get(number, 0))
        if sys.stdout.isatty():
            text = data.decode(errors="replace").replace("\r\n", "\n")
            data = printable(text, "\n\t").encode()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
