"""Start no more jobs of a queue. It still accepts them, and stays paused over restarts."""

from argparse import ArgumentParser, Namespace

from workerd.cli.locate import running_catalog_of
from workerd.core.catalog import DEFAULT_QUEUE
from workerd.operate import act


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("queue", nargs="?", default=DEFAULT_QUEUE, help="default: %(default)s")


def run(args: Namespace) -> int:
    act(running_catalog_of(args), "pause", queue=args.queue, paused=True)
    print(f"paused the queue {args.queue}")
    return 0
