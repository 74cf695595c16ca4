"""Print the Node client and worker, a single file: workerd node-client > workerd.cjs"""

import sys
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(args: Namespace) -> int:
    from importlib.resources import files

    sys.stdout.buffer.write((files("workerd") / "node" / "workerd.cjs").read_bytes())
    return 0
