"""Run the daemon in the foreground, as systemd and supervisor want it."""

from argparse import ArgumentParser, Namespace

from workerd.config.find import find_catalog


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--watch", action="store_true", help="reload when the catalog or a Python file changes"
    )


def run(args: Namespace) -> int:
    from workerd.master import daemon

    file = find_catalog(args.config)
    if args.watch:
        from workerd.cli.code_watch import CodeWatch

        watch = CodeWatch(file)
        daemon.run(file, on_ready=lambda problems: watch.start())
    else:
        daemon.run(file)
    return 0
