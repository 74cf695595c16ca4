"""Which catalog a command means."""

import os

from workerd.core.errors import CatalogError

NAME = "workerd.yaml"
SYSTEM_CATALOG = f"/etc/workerd/{NAME}"
ALLOW_USERS_DROP_IN = "/etc/systemd/system/workerd.service.d/allow-users.conf"


def find_catalog(given: str | None = None) -> str:
    """An absolute path with its symlinks intact, so that a reload follows a flipped `current`."""
    if named := given or os.environ.get("WORKERD_CONFIG"):
        path = named if os.path.isabs(named) else os.path.join(_shell_folder(), named)
        return os.path.normpath(os.path.join(path, NAME) if os.path.isdir(path) else path)
    foreign = ""
    if os.path.exists(NAME):
        if os.stat(NAME).st_uid in (0, os.geteuid()):
            return os.path.join(_shell_folder(), NAME)
        foreign = f" (./{NAME} belongs to another user, so it is used only with -c)"
    if os.path.exists(SYSTEM_CATALOG):
        return SYSTEM_CATALOG
    raise CatalogError(
        f"no catalog found at ./{NAME} or {SYSTEM_CATALOG}{foreign}; "
        "name one with -c, or make one with `workerd init`"
    )


def _shell_folder() -> str:
    shown = os.environ.get("PWD", "")
    same = os.path.isabs(shown) and os.path.realpath(shown) == os.getcwd()
    return shown if same else os.getcwd()
