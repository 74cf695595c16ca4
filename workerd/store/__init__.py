"""The durable truth about jobs.

Write transactions never overlap, on any number of hosts, so each rule is plain sequential code,
written once over the narrow `Database` interface.
"""

import os

from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError
from workerd.store.db.database import Database, IfOlder


def open_database(
    catalog: Catalog, *, write: bool, create: bool = True, if_older: IfOlder | None = None
) -> Database:
    """With `write`, a missing store is made unless `create` is off."""
    if catalog.store:
        try:
            from workerd.store.db.postgres.database import Postgres
        except ImportError as error:
            advice = "install it with: pip install 'workerd[postgres]'"
            raise CatalogError(f"store: PostgreSQL needs psycopg ({error}); {advice}") from None
        return Postgres(catalog.store, write=write, create=create, if_older=if_older)
    from workerd.store.db.sqlite import Sqlite

    return Sqlite(sqlite_path(catalog), write=write, create=create, if_older=if_older)


def sqlite_path(catalog: Catalog) -> str:
    return f"{catalog.state}/jobs.db"


def sqlite_left_behind(catalog: Catalog) -> str:
    """For a catalog with `store:`, what is wrong if it still has a store of its own."""
    path = sqlite_path(catalog)
    return f"the jobs in {path} would be left behind" if os.path.exists(path) else ""
