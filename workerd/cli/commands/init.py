"""Write a starter catalog and a task module."""

import os
import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from workerd.config.find import NAME
from workerd.core.errors import WorkerdError
from workerd.spool.layout import make_spool

_STARTER = Path(__file__).parents[1] / "starter"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help="default: here")


def run(args: Namespace) -> int:
    folder = Path(args.folder)
    taken = any(os.path.lexists(folder / name) for name in ("tasks.py", "tasks"))
    module = "workerd_tasks" if taken else "tasks"
    names = (NAME, f"{module}.py")
    for name in names:
        if os.path.lexists(path := folder / name):
            raise WorkerdError(f"{path} exists, and was left as it is; run init in another folder")
    make_spool(str(folder / "spool"))
    catalog = re.sub(r"tasks(?=:hello|\.py)", module, (_STARTER / NAME).read_text())
    (folder / NAME).write_text(catalog)
    (folder / names[1]).write_text((_STARTER / "tasks.py").read_text())
    print(f"Wrote {' and '.join(names)}. Next:\n")
    if args.folder != ".":
        print(f"  cd {shlex.quote(args.folder)}")
    print("  workerd start")
    print("""  echo '{"task": "hello", "args": {"name": "world"}}' > spool/incoming/a.json""")
    print("  workerd jobs")
    return 0
