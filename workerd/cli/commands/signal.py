"""Send a signal to a job, which gets its value from `wait_for`, now or when it comes to that."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing, suppress

from workerd.cli.locate import running_catalog_of
from workerd.core.catalog import Catalog
from workerd.core.errors import StoreError, UsageError, printable, quoted
from workerd.operate import act
from workerd.store.queries.reader import Reader


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("job", metavar="ID", help="the job")
    parser.add_argument("name", metavar="NAME", help="the name that the job waits for")
    parser.add_argument("value", nargs="?", default="null", metavar="JSON", help="default: null")
    parser.add_argument("--id", help="the signal's own id; sending that again changes nothing")


def run(args: Namespace) -> int:
    try:
        json.loads(args.value.encode())
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{quoted(args.value)} is not JSON: {error}; text needs its quotes, as in '\"yes\"'"
        ) from None
    id, name = printable(args.job), printable(args.name)
    signal_id = args.id and printable(args.id)
    catalog = running_catalog_of(args)
    awaited = _awaited_signals(catalog, id)
    if act(catalog, "signal", id=id, name=name, value=args.value, signal_id=signal_id):
        print(f"sent {quoted(name, 220)} to job {id}")
        if awaited and name not in awaited:
            names = " or ".join(quoted(each, 220) for each in awaited)
            print(f"the job keeps it for later, and still waits for {names}", file=sys.stderr)
    else:
        print(f"job {id} has already had the signal {signal_id}")
    return 0


def _awaited_signals(catalog: Catalog, id: str) -> list[str]:
    with suppress(StoreError), closing(Reader(catalog)) as reader:
        return reader.awaited_signals(id)
    return []
