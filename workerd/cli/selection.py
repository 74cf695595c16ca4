"""Choosing jobs on the command line: by id, or by filter."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from itertools import chain

from msgspec.structs import replace

from workerd.cli import output
from workerd.cli.locate import running_catalog_of
from workerd.core.catalog import CALLBACK_QUEUE, CALLBACK_TASK, Catalog
from workerd.core.errors import UsageError, printable, unknown
from workerd.core.job import State
from workerd.core.parsing.since import read_since
from workerd.core.plural import plural
from workerd.core.pools import discovers
from workerd.operate import act
from workerd.store.queries.reader import Filter, Reader


def _since(text: str) -> float:
    try:
        return read_since(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def add_filters(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--state", type=str.lower, choices=list(map(str, State)), help="jobs in this state"
    )
    parser.add_argument("--task", help="jobs of this task")
    parser.add_argument("--queue", help="jobs of this queue")
    parser.add_argument("--tenant", help="jobs of this tenant")
    parser.add_argument("--parent", metavar="ID", help="the children of this multi job")
    parser.add_argument(
        "--since", type=_since, metavar="WHEN", help="jobs created since a time, or 2h"
    )


def filter_of(args: Namespace) -> Filter:
    return Filter(**{name: getattr(args, name) for name in Filter.__struct_fields__})


def explain_no_match(chosen: Filter, catalog: Catalog) -> None:
    """Only a hint, since the store may have jobs of names that the catalog has dropped."""
    if chosen.task and chosen.task not in catalog.tasks and not discovers(catalog):
        print(unknown("task", chosen.task, catalog.tasks.keys() - {CALLBACK_TASK}), file=sys.stderr)
    if chosen.queue and chosen.queue not in catalog.queues:
        names = catalog.queues.keys() - {CALLBACK_QUEUE}
        print(unknown("queue", chosen.queue, names), file=sys.stderr)


def add_selection(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="jobs, by id")
    add_filters(parser)
    output.add_json_flag(parser)


def act_on_selection(args: Namespace, op: str, done: str, states: list[State]) -> int:
    """A filter that names no state means each of `states`."""
    chosen, catalog = filter_of(args), running_catalog_of(args)
    if bool(args.ids) == (chosen != Filter()):
        raise UsageError(f"give either ids or a filter, such as: workerd {op} --state {states[0]}")
    if args.ids:
        total = len(args.ids)
        chunks = iter([args.ids])
    else:
        reader = Reader(catalog)
        filters = [chosen] if chosen.state else [replace(chosen, state=state) for state in states]
        total = sum(map(reader.count, filters))
        chunks = chain.from_iterable(map(reader.ids, filters))
    if not total:
        explain_no_match(chosen, catalog)
    count = 0
    skipped: dict[str, str] = {}
    with output.progress(op, total) as advance:
        for ids in chunks:
            answer = act(catalog, op, ids=ids, state=chosen.state)
            count += len(answer["done"])
            if args.ids:
                skipped |= answer["skipped"]
            advance(count)
    if args.json:
        output.print_json({done: count, "skipped": skipped})
    else:
        print(f"{done} {plural(count, 'job')}")
        for id, reason in skipped.items():
            print(printable(f"{id}: {reason}"), file=sys.stderr)
    return 1 if skipped else 0
