"""Start jobs of a paused queue again."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing

from workerd.cli.locate import running_catalog_of
from workerd.core.catalog import DEFAULT_QUEUE, Catalog
from workerd.core.errors import StoreError
from workerd.operate import act
from workerd.store.queries.reader import Reader


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("queue", nargs="?", default=DEFAULT_QUEUE, help="default: %(default)s")


def run(args: Namespace) -> int:
    catalog = running_catalog_of(args)
    paused = _paused_queues(catalog)
    act(catalog, "pause", queue=args.queue, paused=False)
    if paused is None or args.queue in paused:
        print(f"resumed the queue {args.queue}")
    else:
        print(f"the queue {args.queue} was not paused")
    if others := [name for name in paused or () if name != args.queue]:
        print(f"still paused: {', '.join(others)}", file=sys.stderr)
    return 0


def _paused_queues(catalog: Catalog) -> list[str] | None:
    """None if the store cannot be read here, which need not keep the daemon from resuming."""
    try:
        with closing(Reader(catalog)) as reader:
            return [name for name, queue in reader.queues().items() if queue.state == "paused"]
    except StoreError:
        return None
