"""The Unix users that a catalog's daemon and pools run as, and how root becomes the first."""

import grp
import os
import pwd
import shlex

from workerd.core.catalog import DEFAULT_POOL, Catalog
from workerd.core.errors import CatalogError, WorkerdError
from workerd.core.pools import pools_of
from workerd.linux import libc
from workerd.linux.ownership import open_to_others
from workerd.spool.layout import make_spool


def account_of(catalog: Catalog) -> pwd.struct_passwd | None:
    return _find(catalog.user, f"{catalog.file}: user") if catalog.user else None


def pool_account(catalog: Catalog, pool: str) -> pwd.struct_passwd:
    return _find(pools_of(catalog)[pool].user, _place(catalog, pool))


def _find(user: str, place: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except KeyError:
        raise CatalogError(f'{place}: there is no user "{user}"; useradd --system {user}') from None


def _place(catalog: Catalog, pool: str) -> str:
    key = "pool" if pool == DEFAULT_POOL else f"pools.{pool}"
    return f"{catalog.file}: {key}.user"


def operators_group(catalog: Catalog) -> int | None:
    name = catalog.operators
    try:
        return grp.getgrnam(name).gr_gid if name else None
    except KeyError:
        problem = f'there is no group "{name}"; groupadd {name}'
        raise CatalogError(f"{catalog.file}: operators: {problem}") from None


def pools_with_users(catalog: Catalog) -> list[str]:
    return [name for name, pool in pools_of(catalog).items() if pool.user]


def needs_spawner(catalog: Catalog, allow_users: bool = False) -> bool:
    """For a daemon that root starts. `allow_users` keeps one for pools that a reload may add."""
    if not (allow_users or pools_with_users(catalog)):
        return False
    account = account_of(catalog)
    if not account or not account.pw_uid:
        raise CatalogError(
            f"{catalog.file}: user: where pools have users of their own, the daemon itself must "
            "not be root; write `user: workerd`, or name another system user"
        )
    return True


def users_are_off(catalog: Catalog, pool: str) -> str:
    return (
        f"{_place(catalog, pool)}: the daemon cannot run jobs as {pools_of(catalog)[pool].user}; "
        "run `workerd allow-users`, or without the packaged service start it anew as root"
    )


def not_roots_alone(catalog: Catalog, pool: str) -> list[tuple[str, str]]:
    """Files through which others could run anything as the pool's user, each with its weak spot."""
    files = [*catalog.files, *pools_of(catalog)[pool].env_file]
    return [(file, path) for file in files if (path := open_to_others(file))]


def give_to_root(path: str) -> str:
    return f"chown -h root {shlex.quote(path)} && chmod go-w {shlex.quote(path)}"


def require_roots_files(catalog: Catalog, pool: str) -> None:
    if weak := not_roots_alone(catalog, pool):
        file, path = weak[0]
        problem = f"only root may be able to change {file}"
        raise CatalogError(f"{_place(catalog, pool)}: {problem}; {give_to_root(path)}")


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
