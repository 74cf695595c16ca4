"""Write a starter catalog and a task module."""

import os
from argparse import ArgumentParser, Namespace

from workerd.config.find import NAME
from workerd.core.errors import WorkerdError
from workerd.spool.layout import make_spool

_STARTER = os.path.join(os.path.dirname(__file__), "..", "starter")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help="default: here")


def run(args: Namespace) -> int:
    import shutil

    names = (NAME, "tasks.py")
    for name in names:
        if os.path.lexists(path := os.path.join(args.folder, name)):
            raise WorkerdError(f"{path} exists, and was left as it is; run init in another folder")
    make_spool(os.path.join(args.folder, "spool"))
    for name in names:
        shutil.copyfile(os.path.join(_STARTER, name), os.path.join(args.folder, name))
    print(f"Wrote {' and '.join(names)}. Next:\n")
    if args.folder != ".":
        print(f"  cd {args.folder}")
    print("  workerd start")
    print("""  echo '{"task": "hello", "args": {"name": "world"}}' > spool/incoming/a.json""")
    print("  workerd jobs")
    return 0
