"""List schedules with their last outcome and next ticks; or put, delete, run or pause one."""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from datetime import datetime
from itertools import zip_longest

from workerd.cli import output
from workerd.cli.daemon_state import is_down
from workerd.cli.job_arguments import args_of
from workerd.cli.locate import catalog_of, running_catalog_of
from workerd.config.nodes import describes
from workerd.core.catalog import Catalog, Schedule
from workerd.core.errors import UsageError, printable, unknown
from workerd.core.jsontext import encode
from workerd.core.parsing import values
from workerd.core.parsing.zones import find_zone
from workerd.core.request import Request
from workerd.core.verbs import DELETE_SCHEDULE, PUT_SCHEDULE
from workerd.operate import act
from workerd.store.queries.reader import Reader
from workerd.store.queries.schedule_status import FIRST_PAGE, Choice, ScheduleStatus

MOST_TICKS = 100_000
_KEYS = {
    name: describes(hint).replace("`", "")
    for name, hint in (Schedule.__annotations__ | Request.__annotations__).items()
    if describes(hint) and name not in ("id", "revision", "run_at", "expires_at", "args", "meta")
}
_SWITCHES = ("each_host", "reply", "replace")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "action",
        nargs="?",
        default="list",
        choices=("list", "put", "delete", "run", "pause", "resume"),
        help="`put` makes or changes one; `run` makes a job now, and prints its id; default: list",
    )
    add("name", nargs="?", help="a schedule")
    add("pairs", nargs="*", metavar="KEY=VALUE", help="with put: an argument of its jobs")
    add("--from", dest="start", metavar="TIME", help="list ticks after this time")
    add("--count", type=int, default=3, metavar="N", help="ticks; default: 3")
    add(
        "--limit",
        type=values.count,
        default=FIRST_PAGE.limit,
        metavar="N",
        help="list this many of those made at run time; default: 100, and 0 is all",
    )
    output.add_json_flag(parser)
    keys = parser.add_argument_group("keys of a schedule, for put")
    keys.add_argument("--args", metavar="JSON", help="the arguments of its jobs, as JSON")
    for name, text in _KEYS.items():
        flag = f"--{name.replace('_', '-')}"
        if name in _SWITCHES:
            keys.add_argument(flag, action="store_const", const=True, help=text)
        else:
            keys.add_argument(flag, action="append" if name == "after" else "store", help=text)


def run(args: Namespace) -> int:
    catalog = _catalog_for(args)
    keys = {name: getattr(args, name) for name in _KEYS} | {"args": args_of(args)}
    keys = {name: value for name, value in keys.items() if value is not None}
    if keys and args.action != "put":
        raise UsageError(f"--{min(keys).replace('_', '-')} goes with `workerd schedules put`")
    if args.action == "list":
        _list(catalog, args)
        return 0
    if args.name is None:
        raise UsageError(f"name a schedule: workerd schedules {args.action} NAME")
    name = printable(args.name)
    answer, text = _act(catalog, args.action, name, keys)
    if args.json:
        output.print_json({"name": name, **answer})
    else:
        print(text)
    return 0


def _catalog_for(args: Namespace) -> Catalog:
    """A daemon acts by its own catalog, so then a mistake in the file is no obstacle."""
    if args.action != "list" and not is_down(catalog := running_catalog_of(args)):
        return catalog
    return catalog_of(args)


def _act(
    catalog: Catalog, action: str, name: str, keys: dict[str, object]
) -> tuple[dict[str, object], str]:
    """Returns what it did, as JSON and in words."""
    if action == "run":
        id = act(catalog, "run_schedule", name=name)
        return {"id": id}, id
    if action in ("pause", "resume"):
        act(catalog, "pause_schedule", name=name, paused=action == "pause")
        return {"paused": action == "pause"}, f"{action}d the schedule {name}"
    task, done = (PUT_SCHEDULE, "stored") if action == "put" else (DELETE_SCHEDULE, "deleted")
    try:
        arguments = encode(keys | {"name": name})
    except ValueError as error:
        raise UsageError(f"args: {error}") from None
    act(catalog, "verb", task=task, arguments=arguments, source="command")
    return {}, f"{done} the schedule {name}"


def _list(catalog: Catalog, args: Namespace) -> None:
    if not 0 <= args.count <= MOST_TICKS:
        raise UsageError(f"--count must be from 0 to {MOST_TICKS:,}")
    start = None if args.start is None else _moment(args.start, catalog)
    with closing(Reader(catalog)) as reader:
        found = reader.schedules(args.count, start, Choice(args.name, limit=args.limit or 1 << 31))
    if args.name is not None and not found:
        raise UsageError(unknown("schedule", args.name, catalog.schedules))
    if args.json:
        output.print_json(found)
    elif found:
        rows = [row for each in found for row in _rows(each)]
        output.show(output.table(("NAME", "TASK", "LAST", "NEXT", "WHEN"), rows))
    else:
        print("no schedules")
    if args.limit and args.name is None and len(found) - len(catalog.schedules) == args.limit:
        print("there may be more; raise --limit, or name one", file=sys.stderr)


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
    missed_at = schedule.last_missed_at
    if missed_at and missed_at > (schedule.last_success_at or ""):
        last = [*last, "missed a tick"] if job else ["missed a tick"]
    rows: list[list[object]] = [
        [schedule.name, schedule.task, last[0], first, schedule.description]
    ]
    return rows + [["", "", *cells, ""] for cells in zip_longest(last[1:], later, fillvalue="")]
