"""`workerd run --watch`: reload when the catalog or the task code changes."""

import contextlib
import glob
import os
import signal
import threading
import time
from collections.abc import Iterator

from workerd.config.load import Loader
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError
from workerd.core.pools import pools_of

_PERIOD = 0.25
_SKIPPED = ("__pycache__", "node_modules", "site-packages")
_SKIPPED_BY_OTHERS = (*_SKIPPED, "vendor", "storage", "cache")  # PHP apps write code as they run
_JAVASCRIPT = {".js", ".cjs", ".mjs", ".ts"}


class CodeWatch:
    """It polls, since inotify tells nothing on the shared folders of VMs and containers."""

    def __init__(self, file: str) -> None:
        self._catalog = Loader(file).catalog
        self._loaded = _stamps(self._catalog)  # now, so that a change during the start counts

    def start(self) -> None:
        threading.Thread(target=self._watch, name="watch", daemon=True).start()

    def _watch(self) -> None:
        seen = self._loaded
        while True:
            time.sleep(_PERIOD)
            before, seen = seen, _stamps(self._catalog)
            if seen != self._loaded and seen == before:  # a save or a checkout has finished
                with contextlib.suppress(CatalogError):  # the reload reports it
                    self._catalog = Loader(self._catalog.file).catalog
                seen = self._loaded = _stamps(self._catalog)
                os.kill(os.getpid(), signal.SIGHUP)


def _stamps(catalog: Catalog) -> dict[str, tuple[int, int]]:
    pools = pools_of(catalog).values()
    folders = {folder for pool in pools for folder in pool.path}
    files = [catalog.file, *(file for pool in pools for file in pool.env_file)]
    files += [file for pattern in catalog.include for file in glob.glob(pattern)]
    files += [file for folder in folders for file in _modules(folder, catalog, {".py"}, _SKIPPED)]
    for pool in pools:
        if pool.worker:
            files += _modules(pool.cwd, catalog, _endings(pool.worker), _SKIPPED_BY_OTHERS)
    stamps = {}
    for file in files:
        with contextlib.suppress(OSError):
            status = os.stat(file)
            stamps[file] = (status.st_ino, status.st_ctime_ns)
    return stamps


def _endings(worker: list[str]) -> set[str]:
    """Its code is taken to be the files that end as its script does."""
    endings = {os.path.splitext(word)[1] for word in worker} - {""}
    return endings | _JAVASCRIPT if endings & _JAVASCRIPT else endings


def _modules(
    top: str, catalog: Catalog, endings: set[str], skipped: tuple[str, ...]
) -> Iterator[str]:
    for folder, inner, names in os.walk(top):
        if folder != top and (folder in (catalog.spool, catalog.state) or "pyvenv.cfg" in names):
            inner.clear()
            continue
        inner[:] = [name for name in inner if name[0] != "." and name not in skipped]
        for name in names:
            if os.path.splitext(name)[1] in endings and name[0] != ".":
                yield f"{folder}/{name}"
