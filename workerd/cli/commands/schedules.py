"""List schedules with their last outcome and next ticks; or run, pause or resume one."""

import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from datetime import datetime
from itertools import zip_longest

from workerd.cli import output
from workerd.cli.locate import catalog_of
from workerd.core.catalog import Catalog
from workerd.core.errors import UsageError, unknown
from workerd.core.parsing import values
from workerd.core.parsing.zones import find_zone
from workerd.operate import act
from workerd.store.queries.reader import Reader
from workerd.store.queries.schedule_status import ScheduleStatus

MOST_TICKS = 100_000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        default="list",
        choices=("list", "run", "pause", "resume"),
        help="`run` makes a job now, and prints its id; default: list",
    )
    parser.add_argument("name", nargs="?", help="a schedule")
    parser.add_argument("--from", dest="start", metavar="TIME", help="list ticks after this time")
    parser.add_argument("--count", type=int, default=3, metavar="N", help="ticks; default: 3")
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    catalog = catalog_of(args)
    if args.name is not None and args.name not in catalog.schedules:
        raise UsageError(unknown("schedule", args.name, catalog.schedules))
    if args.action == "list":
        _list(catalog, args)
        return 0
    if args.name is None:
        raise UsageError(f"name a schedule: workerd schedules {args.action} NAME")
    answer: dict[str, object]
    if args.action == "run":
        text = act(catalog, "run_schedule", name=args.name)
        answer = {"id": text}
    else:
        answer = {"paused": args.action == "pause"}
        act(catalog, "pause_schedule", name=args.name, **answer)
        text = f"{args.action}d the schedule {args.name}"
    if args.json:
        output.print_json({"name": args.name, **answer})
    else:
        print(text)
    return 0


def _list(catalog: Catalog, args: Namespace) -> None:
    if not 0 <= args.count <= MOST_TICKS:
        raise UsageError(f"--count must be from 0 to {MOST_TICKS:,}")
    if args.name:
        catalog.schedules = {args.name: catalog.schedules[args.name]}
    start = None if args.start is None else _moment(args.start, catalog)
    with closing(Reader(catalog)) as reader:
        found = reader.schedules(args.count, start)
    if args.json:
        output.print_json(found)
    elif found:
        rows = [row for each in found for row in _rows(each)]
        output.show(output.table(("NAME", "TASK", "LAST", "NEXT", "WHEN"), rows))
    else:
        print("no schedules")


def _moment(text: str, catalog: Catalog) -> float:
    """A time with no zone, such as 2027-03-28, is read in the catalog's."""
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is None and not text.isdecimal():
            text = str(moment.replace(tzinfo=find_zone(catalog.timezone)).timestamp())
    except (ValueError, OverflowError):
        pass
    try:
        return time.time() if text == "now" else values.timestamp(text)
    except ValueError as error:
        raise UsageError(f"--from: {error}") from None


def _rows(schedule: ScheduleStatus) -> list[list[object]]:
    """Ticks are shown by the clock that the schedule follows, one a row."""
    zone = find_zone(schedule.timezone or "")
    ticks = [
        f"{datetime.fromisoformat(tick).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
        for tick in schedule.next
    ]
    first, *later = ["paused"] if schedule.paused else ticks or ["-"]
    job = schedule.last or schedule.current
    last = [job.state, output.local_time(job.finished_at) or ""] if job else ["-"]
    if schedule.last and schedule.current:
        last.append(f"now {schedule.current.state}")
    rows: list[list[object]] = [
        [schedule.name, schedule.task, last[0], first, schedule.description]
    ]
    return rows + [["", "", *cells, ""] for cells in zip_longest(last[1:], later, fillvalue="")]
