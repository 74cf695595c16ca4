"""Whether the daemon could watch its spool and listen on its ports. Each is really tried."""

import errno
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from workerd.core.errors import NotRunning
from workerd.doctor.findings import Finding, edit
from workerd.doctor.site import Site
from workerd.linux import inotify
from workerd.linux.listening import bind, cause_of
from workerd.operate import connect

_INOTIFY_LIMITS = {errno.EMFILE: "max_user_instances", errno.ENOSPC: "max_user_watches"}


def inotify_limits(site: Site) -> Iterator[Finding]:
    try:
        with site.as_daemon(), closing(inotify.Watch()) as watch:
            watch.add(os.fsencode("/"), inotify.CREATE)
    except OSError as error:
        limit = _INOTIFY_LIMITS[error.errno or 0]
        setting = f"fs.inotify.{limit}={2 * int(Path('/proc/sys/fs/inotify', limit).read_text())}"
        yield Finding(
            "warning",
            f"{site.name} has used up fs.inotify.{limit}, so a new daemon would have to poll",
            f"echo {setting} >>/etc/sysctl.d/60-workerd.conf && sysctl -w {setting}",
        )


def ports(site: Site) -> Iterator[Finding]:
    catalog = site.catalog
    addresses = {"metrics.listen": catalog.metrics.listen}
    if catalog.http:
        addresses["http.listen"] = catalog.http.listen
    if _is_running(catalog.state):
        return  # it holds them itself
    for key, address in addresses.items():
        if not address or address.startswith("unix:"):
            continue
        try:
            with site.as_daemon():
                bind(address).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                port = address.rpartition(":")[2]
                fix = f"ss -ltnp sport = {port}  # then stop that process, or change {key}"
            else:
                fix = f"{edit(catalog.file)}  # and change {key}"
            yield Finding("problem", f"{key}: cannot listen on {address}: {cause_of(error)}", fix)


def _is_running(state: str) -> bool:
    try:
        connect(state).close()
    except NotRunning:
        return False
    return True
