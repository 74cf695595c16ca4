"""Run the daemon in the foreground, as systemd and supervisor want it."""

from argparse import ArgumentParser, Namespace

from workerd.config.find import find_catalog


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--watch", action="store_true", help="reload when the catalog or a Python file changes"
    )
    parser.add_argument(
        "--allow-users",
        action="store_true",
        help="as root: keep the spawner even if no pool has a user yet",
    )


def run(args: Namespace) -> int:
    from workerd.master import daemon

    file = find_catalog(args.config)
    if args.watch:
        from workerd.cli.code_watch import CodeWatch

        watch = CodeWatch(file)
        daemon.run(file, on_ready=lambda problems: watch.start(), allow_users=args.allow_users)
    else:
        daemon.run(file, allow_users=args.allow_users)
    return 0
