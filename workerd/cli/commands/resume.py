"""Start jobs of a paused queue again."""

from argparse import ArgumentParser, Namespace

from workerd.cli.locate import running_catalog_of
from workerd.core.catalog import DEFAULT_QUEUE
from workerd.operate import act


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("queue", nargs="?", default=DEFAULT_QUEUE, help="default: %(default)s")


def run(args: Namespace) -> int:
    act(running_catalog_of(args), "pause", queue=args.queue, paused=False)
    print(f"resumed the queue {args.queue}")
    return 0
