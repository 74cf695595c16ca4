"""Print the catalog that does what a crontab does.

What does not carry over is named on stderr and in comments. The exit status is 1 if a line had to
be left out.
"""

import argparse
import sys
from pathlib import Path

from workerd.core.errors import UsageError

MAX_SIZE = 4 << 20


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


def run(args: argparse.Namespace) -> int:
    from workerd.config.crontab import read_crontab
    from workerd.config.crontab_catalog import Translation

    name = "stdin" if args.file == "-" else args.file
    path = Path(args.file).absolute()
    system = args.system
    if system is None and (path.parent.name == "cron.d" or path.match("etc/crontab")):
        system = True
    translation = Translation(read_crontab(_read(args.file, name), name, system), name)
    sys.stdout.buffer.write(translation.catalog().encode())  # a catalog is UTF-8 in any locale
    for note in translation.notes:
        print(note, file=sys.stderr)
    return 1 if translation.left_out else 0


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
