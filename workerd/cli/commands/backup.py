"""Copy the job store to a file, whether or not the daemon runs.

To restore it: stop the daemon, remove jobs.db* from the state folder, and put the copy there as
jobs.db.
"""

import os
from argparse import ArgumentParser, Namespace
from contextlib import closing

from workerd.cli import output
from workerd.cli.locate import running_catalog_of
from workerd.core.errors import UsageError
from workerd.core.ids import new_id
from workerd.core.parsing.values import show_size
from workerd.linux.files import sync_folder
from workerd.store import sqlite_path
from workerd.store.db.database import IfOlder
from workerd.store.db.sqlite import Sqlite


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="replaced only once the new copy is whole")
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    catalog = running_catalog_of(args)
    path = os.path.realpath(args.file)
    folder, name = os.path.split(path)
    if catalog.store:
        raise UsageError("the store is PostgreSQL; back it up with pg_dump --schema workerd")
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{args.file} is not a regular file; name the file to write")
    if not os.path.isdir(folder):
        raise UsageError(f"there is no folder {folder}")
    if folder == os.path.realpath(catalog.state):
        raise UsageError(f"{args.file} is in the state folder; write the backup elsewhere")
    draft = f"{folder}/.{name[:200]}.{new_id()}"
    store = Sqlite(sqlite_path(catalog), write=False, create=False, if_older=IfOlder.KEEP)
    with closing(store):
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            with output.progress("backup", None) as advance:
                store.copy_to(draft, advance)
            sync_folder(draft)
            os.rename(draft, path)
        except BaseException:
            os.unlink(draft)
            raise
    sync_folder(folder)
    size = os.path.getsize(path)
    if args.json:
        output.print_json({"file": path, "bytes": size})
    else:
        print(f"copied the store to {args.file} ({show_size(size)})")
    return 0
