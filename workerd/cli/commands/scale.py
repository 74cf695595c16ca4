"""Set the number of workers, until a restart or a change of pool.size."""

from argparse import ArgumentParser, Namespace

from workerd.cli.locate import running_catalog_of
from workerd.operate import ask


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("size", type=int, metavar="N", help="workers, from 1 to 4096")


def run(args: Namespace) -> int:
    ask(running_catalog_of(args).state, "scale", size=args.size)
    print(f"the pool has {args.size} worker{'s' * (args.size != 1)}")
    return 0
