"""What the daemon says of itself, for commands that also work without one."""

import sys
from contextlib import suppress
from typing import Any

from workerd.core.catalog import Catalog
from workerd.core.errors import NotRunning, WorkerdError
from workerd.operate import ask, connect


def is_down(catalog: Catalog) -> bool:
    """False too for a user who may not look."""
    try:
        connect(catalog.state).close()
    except WorkerdError as error:
        return isinstance(error, NotRunning)
    return False


def status_of(catalog: Catalog) -> dict[str, Any]:
    """Empty if the daemon does not answer."""
    with suppress(WorkerdError):
        return dict(ask(catalog.state, "status", 5))
    return {}


def warn_if_down(catalog: Catalog) -> None:
    """The store still calls a dead daemon's jobs running. A shared one may have other hosts."""
    if not catalog.store and is_down(catalog):
        print("workerd is not running, so no job runs until it is started", file=sys.stderr)
