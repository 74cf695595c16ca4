"""Find what on this host keeps a catalog's daemon from working well. It changes nothing."""

import sys
from collections.abc import Iterator

from msgspec.structs import replace

from workerd.core.catalog import Catalog
from workerd.doctor import daemon, disks, permissions, pools, sockets, users
from workerd.doctor.findings import Finding, command
from workerd.doctor.site import Site

_CHECKS = {
    "folders": permissions.folders,
    "submitters": permissions.submitters,
    "catalog": permissions.catalog_files,
    "pools": pools.surroundings,
    "users": users.pool_users,
    "private /tmp": disks.private_tmp,
    "file systems": disks.file_systems,
    "free space": disks.free_space,
    "inotify": sockets.inotify_limits,
    "ports": sockets.ports,
}


def examine(catalog: Catalog) -> dict[str, list[Finding]]:
    """The findings of each check; none where all is well."""
    site = Site(catalog)
    checks = _CHECKS | ({"store": _store} if catalog.store else {})
    found = {name: list(check(site)) for name, check in checks.items()}
    explained = {finding.pool for findings in found.values() for finding in findings}
    found["daemon"] = list(daemon.health(site, explained))
    return {name: _each_once(findings) for name, findings in found.items()}


def _each_once(findings: list[Finding]) -> list[Finding]:
    """Pools may share a file, and with it a finding."""
    return list(dict.fromkeys(replace(each, pool="") for each in findings))


def _store(site: Site) -> Iterator[Finding]:
    try:
        from workerd.doctor import postgres
    except ImportError as error:
        install = command(sys.executable, "-m", "pip", "install", "workerd[postgres]")
        yield Finding("problem", f"store: PostgreSQL needs psycopg ({error})", install)
    else:
        yield from postgres.store(site)
