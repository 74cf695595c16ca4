"""Print the PHP client and worker, a single file: workerd php-client > Workerd.php"""

import sys
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--laravel", action="store_true", help="the queue driver for Laravel")


def run(args: Namespace) -> int:
    from importlib.resources import files

    name = "Laravel.php" if args.laravel else "Workerd.php"
    sys.stdout.buffer.write((files("workerd") / "php" / name).read_bytes())
    return 0
