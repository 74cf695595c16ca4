"""Cancel jobs, by id or by filter. A running one has its process tree ended."""

from argparse import ArgumentParser, Namespace

from workerd.cli.selection import act_on_selection, add_selection
from workerd.core.job import State


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser)


def run(args: Namespace) -> int:
    states = [State.SCHEDULED, State.WAITING, State.QUEUED, State.RUNNING]  # the way jobs move
    return act_on_selection(args, "cancel", "cancelled", states)
