"""List jobs, newest first."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import msgspec

from workerd.cli import output
from workerd.cli.daemon_state import warn_if_down
from workerd.cli.locate import running_catalog_of
from workerd.cli.selection import add_filters, explain_no_match, filter_of
from workerd.core.job import State
from workerd.core.record import NULL, Record
from workerd.store.queries.reader import Reader

_PAGE = 500


def add_arguments(parser: ArgumentParser) -> None:
    add_filters(parser)
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="0 for all; default: 50")
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    catalog = running_catalog_of(args)
    reader = Reader(catalog)
    limit = args.limit if args.limit > 0 else sys.maxsize
    if args.json:
        write = sys.stdout.buffer.write
        write(b"[")
        for number, record in enumerate(_records(args, reader, limit)):
            if number:
                write(b",\n")
            write(msgspec.json.encode(record))
        write(b"]\n")
        return 0
    rows = list(map(_row, _records(args, reader, limit + 1)))  # one more tells if there are more
    if rows:
        output.show(output.table(("ID", "TASK", "STATE", "CREATED", "OUTCOME"), rows[:limit]))
    else:
        explain_no_match(filter_of(args), catalog)
        print("no jobs")
    sys.stdout.flush()
    if len(rows) > limit:
        print("there are older ones too; raise --limit, where 0 means all", file=sys.stderr)
    warn_if_down(catalog)
    return 0


def _records(args: Namespace, reader: Reader, limit: int) -> Iterator[Record]:
    cursor = 0
    left = limit
    while left:
        page, cursor = reader.page(filter_of(args), min(left, _PAGE), cursor)
        yield from page
        left = left - len(page) if cursor else 0


def _row(record: Record) -> list[object]:
    outcome = None if record.result == NULL else output.brief(record.result)
    if record.result_omitted:
        outcome = f"(result left out: {record.result_omitted})"
    if record.error != NULL:
        outcome = output.one_line(json.loads(bytes(record.error))["message"])
    if record.state == State.RUNNING and record.progress != NULL:
        outcome = output.progress_report(record.progress)[:100]
    return [record.id, record.task, record.state, output.local_time(record.created_at), outcome]
