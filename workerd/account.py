"""The Unix user that a catalog's daemon runs as, and how root becomes it."""

import os
import pwd

from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError, WorkerdError
from workerd.linux import libc
from workerd.spool.layout import make_spool


def account_of(catalog: Catalog) -> pwd.struct_passwd | None:
    user = catalog.user
    try:
        return pwd.getpwuid(int(user)) if user.isdigit() else pwd.getpwnam(user) if user else None
    except KeyError:
        raise CatalogError(
            f'{catalog.file}: user: there is no user "{user}"; useradd --system {user}'
        ) from None


def become_user(catalog: Catalog, make_folders: bool = True) -> None:
    """As root with `user:`, hand that user the folders that are missing, then become it."""
    account = account_of(catalog)
    if not account or os.geteuid() == account.pw_uid:
        return
    if os.geteuid():
        if make_folders:
            raise WorkerdError(
                f"the catalog says user: {catalog.user}; start it as that user or as root"
            )
        return
    owner = (account.pw_uid, account.pw_gid)
    if make_folders:
        umask = os.umask(0o022)  # the user must be able to pass through the folders above
        if catalog.spool:
            make_spool(catalog.spool, catalog.submitters, owner)
        if not os.path.isdir(catalog.state):
            os.makedirs(catalog.state, 0o700)
            os.chown(catalog.state, *owner, follow_symlinks=False)
        os.umask(umask)
    os.environ["HOME"] = account.pw_dir  # where libpq looks for .pgpass
    libc.become_user(*owner, os.getgrouplist(account.pw_name, account.pw_gid))


def become_owner_of_state(catalog: Catalog) -> None:
    """Before root writes there: a file that it left could keep the daemon from starting."""
    if os.geteuid():
        return
    if catalog.user:
        become_user(catalog)
    elif os.path.isdir(catalog.state) and (status := os.stat(catalog.state)).st_uid:
        libc.become_user(status.st_uid, status.st_gid, [])
