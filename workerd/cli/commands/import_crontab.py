"""Print the catalog that does what a crontab does.

The crontab's variables are written to files that only you can read. What does not carry over is
named on stderr and in comments. The exit status is 1 if a line had to be left out.
"""

import argparse
import os
import pwd
import re
import sys
from pathlib import Path

from workerd.config.find import find_catalog
from workerd.config.load import Loader
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError, UsageError

MAX_SIZE = 4 << 20
_USERS_CRONTABS = "/var/spool/cron"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a crontab, or - for stdin")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--system", action="store_true", default=None, help="lines name a user, as in /etc/cron.d"
    )
    kind.add_argument(
        "--user",
        action="store_false",
        dest="system",
        default=None,
        help="lines name no user, as from `crontab -l`",
    )
    parser.add_argument(
        "--owner",
        metavar="USER",
        help="whose lines those are; default: you, or its name for a file in /var/spool/cron",
    )
    parser.add_argument(
        "--name", help="what its queue and pools are named after; default: the file's name"
    )
    parser.add_argument(
        "--env-folder", metavar="DIR", help="where the variables go; default: beside the catalog"
    )


def run(args: argparse.Namespace) -> int:
    from workerd.config.crontab import read_crontab
    from workerd.config.crontab_catalog import Target, Translation

    name = "stdin" if args.file == "-" else args.file
    path = Path(args.file).absolute()
    system = False if args.owner and args.system is None else args.system
    if system is None and (path.parent.name == "cron.d" or path.match("etc/crontab")):
        system = True
    crontab = read_crontab(_read(args.file, name), name, system)
    folder, including = _catalog_in_use(args.config)
    owner = args.owner or (path.name if path.is_relative_to(_USERS_CRONTABS) else "")
    target = Target(
        name=_plain_name(args.name or owner or path.stem),
        owner=owner or pwd.getpwuid(os.geteuid()).pw_name,
        env_folder=os.path.abspath(args.env_folder or folder),
        including=including,
    )
    translation = Translation(crontab, name, target)
    sys.stdout.buffer.write(translation.catalog().encode())  # a catalog is UTF-8 in any locale
    for note in translation.notes:
        print(note, file=sys.stderr)
    return 1 if translation.left_out else 0


def _catalog_in_use(given: str | None) -> tuple[str, Catalog | None]:
    """Its folder, if we may write there; and itself, if it can include what is printed."""
    try:
        file = find_catalog(given)
    except CatalogError:
        return ".", None
    folder = os.path.dirname(file) if os.access(os.path.dirname(file), os.W_OK) else "."
    if not os.path.exists(file) or not os.path.getsize(file):  # as when stdout leads there
        return folder, None
    catalog = Loader(file, lenient=True, as_caller=True).catalog
    return folder, catalog if catalog.include else None


def _plain_name(text: str) -> str:
    """It starts with "cron", so that it is no queue's or pool's that is there for other work."""
    words = [word for word in re.findall(r"[a-z0-9]+", text.lower()) if word != "crontab"]
    return "-".join(dict.fromkeys(["cron", *words]))[:100]


def _read(file: str, name: str) -> str:
    try:
        with open(sys.stdin.fileno() if file == "-" else file, encoding="utf-8-sig") as stream:
            text = stream.read(MAX_SIZE + 1)
    except OSError as error:
        raise UsageError(f"{name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{name}: is not UTF-8 text; convert it with iconv") from None
    if len(text) > MAX_SIZE:
        raise UsageError(f"{name}: is over 4 MB, too large for a crontab")
    return text
