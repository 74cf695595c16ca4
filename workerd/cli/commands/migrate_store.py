"""Move every job from SQLite to the PostgreSQL that the catalog's `store` names.

Stop the daemon first. If this is interrupted, run it again.
"""

import os
from argparse import ArgumentParser, Namespace
from contextlib import closing, suppress
from pathlib import Path

from workerd.account import become_owner_of_state
from workerd.cli import output
from workerd.cli.locate import catalog_of
from workerd.core.catalog import Catalog
from workerd.core.errors import UsageError, WorkerdError
from workerd.core.plural import plural
from workerd.linux.files import sync_folder
from workerd.linux.locks import try_lock
from workerd.protocol.control import PID_FILE
from workerd.store import open_database, sqlite_path
from workerd.store.cluster.transfer import transfer
from workerd.store.db.sqlite import Sqlite


def add_arguments(parser: ArgumentParser) -> None:
    output.add_json_flag(parser)


def run(args: Namespace) -> int:
    catalog = catalog_of(args)
    if not catalog.store:
        raise UsageError(f"{catalog.file}: add `store: postgresql://...`, to say where the jobs go")
    become_owner_of_state(catalog)
    path = sqlite_path(catalog)
    kept = f"{path}.migrated"
    if os.path.exists(path):
        jobs = _move(catalog, path)
        os.rename(path, kept)
        sync_folder(catalog.state)
        text = f"moved {plural(jobs, 'job')}; the old store is kept as {kept}"
    elif os.path.exists(kept):
        jobs = 0
        text = "the jobs have been moved already"
    else:
        raise WorkerdError(f"there is no {path}, so nothing to move; start the daemon")
    if args.json:
        output.print_json({"moved": jobs, "kept": kept})
    else:
        print(text)
    return 0


def _move(catalog: Catalog, path: str) -> int:
    if try_lock(f"{catalog.state}/{PID_FILE}") is None:  # held until this process ends
        raise WorkerdError("workerd is running; stop it first")
    host_id = ""
    if catalog.spool:
        with suppress(FileNotFoundError):
            host_id = Path(catalog.spool, ".claimed", "home").read_text()
    with (
        closing(Sqlite(path, write=True, create=False)) as source,
        closing(open_database(catalog, write=True)) as target,
        output.progress("migrate", None) as advance,
    ):
        return transfer(source, target, catalog, host_id, advance)
