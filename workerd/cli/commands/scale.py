"""Set the number of a pool's workers, until a restart or a change of its size."""

from argparse import ArgumentParser, Namespace

from workerd.cli.locate import running_catalog_of
from workerd.core.plural import plural
from workerd.operate import ask


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("size", type=int, metavar="N", help="workers, from 1 to 4096")
    parser.add_argument("--pool", metavar="NAME", help="one of `pools`; default: the default pool")


def run(args: Namespace) -> int:
    # A daemon that has run since before an upgrade to pools would refuse the argument.
    chosen = {} if args.pool is None else {"pool": args.pool}
    ask(running_catalog_of(args, as_caller=True).state, "scale", size=args.size, **chosen)
    pool = f"the pool {args.pool}" if args.pool else "the pool"
    print(f"{pool} has {plural(args.size, 'worker')}")
    return 0
