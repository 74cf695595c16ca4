"""Open the control socket and the store to the catalog's `operators`, and to nobody else."""

import contextlib
import os

from workerd.account import operators_group
from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.linux import acls
from workerd.protocol.control import SOCKET

_FILES = {
    SOCKET: os.R_OK | os.W_OK,
    "jobs.db": os.R_OK,
    "jobs.db-wal": os.R_OK,
    "jobs.db-shm": os.R_OK,
}


def admit_operators(catalog: Catalog) -> None:
    """By ACLs, so the daemon need not be in the group. An earlier catalog's group loses its own."""
    group = operators_group(catalog)
    state = catalog.state
    if group is None and not acls.is_open_to_a_group(state, os.X_OK):
        return
    try:
        for name, rights in _FILES.items():
            with contextlib.suppress(FileNotFoundError):
                acls.open_to_group(f"{state}/{name}", group, rights)
        acls.open_to_group(state, group, os.X_OK)
    except OSError as error:
        problem = f"{state} cannot be opened to the group by an ACL: {error.strerror}"
        raise WorkerdError(f"operators: {problem}") from None
