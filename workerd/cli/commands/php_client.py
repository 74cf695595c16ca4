"""Print the PHP client and worker, a single file: workerd php-client > Workerd.php"""

import sys
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(args: Namespace) -> int:
    from importlib.resources import files

    sys.stdout.buffer.write((files("workerd") / "php" / "Workerd.php").read_bytes())
    return 0
