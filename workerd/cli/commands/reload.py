"""Load the catalog and the task code anew. Running jobs finish on the old."""

from argparse import ArgumentParser, Namespace

from workerd.cli.locate import running_catalog_of
from workerd.operate import ask


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(args: Namespace) -> int:
    ask(running_catalog_of(args, as_caller=True).state, "reload", None)
    print("workerd has reloaded")
    return 0
