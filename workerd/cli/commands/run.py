"""Run the daemon in the foreground, as systemd and supervisor want it."""

from argparse import ArgumentParser, Namespace

from workerd.config.find import find_catalog


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(args: Namespace) -> int:
    from workerd.master import daemon

    daemon.run(find_catalog(args.config))
    return 0
