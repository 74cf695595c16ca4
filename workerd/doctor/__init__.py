"""Find what on this host keeps a catalog's daemon from working well. It changes nothing."""

from workerd.core.catalog import Catalog
from workerd.doctor import disks, permissions, postgres, sockets
from workerd.doctor.findings import Finding
from workerd.doctor.patient import Patient

_CHECKS = {
    "folders": permissions.folders,
    "submitters": permissions.submitters,
    "catalog": permissions.catalog_files,
    "private /tmp": disks.private_tmp,
    "file systems": disks.file_systems,
    "free space": disks.free_space,
    "inotify": sockets.inotify_limits,
    "ports": sockets.ports,
}


def examine(catalog: Catalog) -> dict[str, list[Finding]]:
    """The findings of each check; none where all is well."""
    patient = Patient(catalog)
    checks = _CHECKS | ({"store": postgres.store} if catalog.store else {})
    return {name: list(dict.fromkeys(check(patient))) for name, check in checks.items()}
