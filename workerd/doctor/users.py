"""Whether the daemon can run each pool as the pool's `user`."""

import grp
import os
import subprocess
from collections.abc import Iterator

from workerd import account
from workerd.config.find import SYSTEM_CATALOG
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError, WorkerdError
from workerd.doctor.findings import Finding, command, edit
from workerd.doctor.site import Site
from workerd.operate import ask


def unserved(catalog: Catalog) -> list[str]:
    """A problem for each pool whose user the daemon that has this catalog cannot become."""
    return [account.users_are_off(catalog, name) for name in _unserved_pools(catalog)]


def _unserved_pools(catalog: Catalog) -> list[str]:
    names = account.pools_with_users(catalog)
    if not names or _allows_users(catalog):
        return []
    own = Site(catalog).uid
    return [name for name in names if account.pool_account(catalog, name).pw_uid != own]


def _allows_users(catalog: Catalog) -> bool:
    try:
        return bool(ask(catalog.state, "status", 10).get("allows_users"))
    except WorkerdError:
        return _unit_allows_users(catalog)


def _unit_allows_users(catalog: Catalog) -> bool:
    """True also where that depends on who will start the daemon."""
    if catalog.file != SYSTEM_CATALOG or not os.path.isdir("/run/systemd/system"):
        return True
    show = ["systemctl", "show", "--property=User,UnitFileState", "workerd.service"]
    unit = subprocess.run(show, capture_output=True, text=True).stdout.splitlines()
    return "UnitFileState=enabled" not in unit or "User=root" in unit or "User=" in unit


def pool_users(site: Site) -> Iterator[Finding]:
    catalog = site.catalog
    try:
        account.operators_group(catalog)
        account.needs_spawner(catalog)
        names = _unserved_pools(catalog)
    except CatalogError as error:
        yield Finding("problem", str(error), edit(catalog.file))
        return
    for name in names:
        yield Finding("problem", account.users_are_off(catalog, name), "workerd allow-users", name)
    for name in account.pools_with_users(catalog):
        for file, path in account.not_roots_alone(catalog, name):
            text = f"only root may be able to change {file}, or the pool {name} does not start"
            yield Finding("problem", text, account.give_to_root(path), name)
        yield from _shared_group(site, name)


def _shared_group(site: Site, pool: str) -> Iterator[Finding]:
    try:
        user = account.pool_account(site.catalog, pool)
    except CatalogError as error:
        yield Finding("problem", str(error), edit(site.catalog.file))
        return
    is_other = user.pw_uid not in (0, site.uid)
    if is_other and site.gid in os.getgrouplist(user.pw_name, user.pw_gid):
        group = grp.getgrgid(site.gid).gr_name
        text = f"{user.pw_name} is in the group {group}, so its pool can read the daemon's secrets"
        yield Finding("warning", text, command("gpasswd", "-d", user.pw_name, group))
