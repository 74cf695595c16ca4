"""Run unsuccessful jobs again or end their back-off, by id or by filter; or rejected files."""

import os
import sys
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from workerd.cli import output
from workerd.cli.locate import running_catalog_of
from workerd.cli.selection import act_on_selection, add_selection, filter_of
from workerd.core.errors import WorkerdError
from workerd.core.job import State
from workerd.core.plural import plural
from workerd.spool import rejected
from workerd.store.queries.reader import Reader


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument(
        "--rejected", action="store_true", help="take in again all rejected files, or those named"
    )


def run(args: Namespace) -> int:
    if not args.rejected:
        status = act_on_selection(args, "retry", "retried", [State.FAILED])
        if not args.ids and not args.state:
            _point_to_back_offs(args)
        return status
    spool = running_catalog_of(args).spool
    if not spool:
        raise WorkerdError("this host has no spool, and so no rejected files")
    names = [entry.name for entry in rejected.listing(spool)]
    chosen = [os.path.basename(name) for name in args.ids] or names
    if missing := sorted(set(chosen) - set(names)):
        raise WorkerdError(f"{spool}/rejected has no file {missing[0]}")
    with output.progress("retry", len(chosen)) as advance:
        for count, name in enumerate(chosen, 1):
            try:
                rejected.take_in_again(spool, name)
            except FileNotFoundError:  # after a reload, the daemon may have just taken it in
                if os.path.lexists(f"{spool}/rejected/{name}"):
                    raise
            advance(count)
    if args.json:
        output.print_json({"retried": len(chosen), "skipped": {}})
    else:
        print(f"moved {plural(len(chosen), 'file')} back to incoming/")
    return 0


def _point_to_back_offs(args: Namespace) -> None:
    """During an outage most jobs are between retries, and so not among the failed."""
    scheduled = replace(filter_of(args), state=State.SCHEDULED)
    newest, _ = Reader(running_catalog_of(args)).page(scheduled, 100, 0)
    if any(record.attempts for record in newest):
        print("some jobs wait for a retry; add --state scheduled to run them now", file=sys.stderr)
