"""Load the catalog and the task code anew. Running jobs finish on the old."""

import sys
from argparse import ArgumentParser, Namespace

from workerd.cli.daemon_state import status_of
from workerd.cli.errors import report
from workerd.cli.locate import running_catalog_of
from workerd.core.errors import WorkerdError
from workerd.operate import ask


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(args: Namespace) -> int:
    catalog = running_catalog_of(args, as_caller=True)
    try:
        ask(catalog.state, "reload", None)
    except WorkerdError as error:
        exit_status = report(error)
        if status_of(catalog).get("failed_reload"):
            print("The reload failed, so the old catalog and code go on.", file=sys.stderr)
        return exit_status
    print("workerd has reloaded")
    return 0
