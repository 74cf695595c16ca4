"""Where task code is imported from."""

from __future__ import annotations

import os
import site
import sys
from importlib import machinery


class _FreshLoader(machinery.SourceFileLoader):
    """Python trusts bytecode if its source has the same size and the same second. This doesn't."""

    def get_data(self, path: str) -> bytes:
        cached = path != self.path and path.endswith(".pyc")
        if cached and os.stat(path).st_mtime_ns <= os.stat(self.path).st_ctime_ns:
            raise FileNotFoundError(path)
        return super().get_data(path)


_fresh_finder = machinery.FileFinder.path_hook(
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (_FreshLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


def _app_finder(folder: str):  # type: ignore[no-untyped-def]
    if "-packages" in folder or folder.startswith(os.path.dirname(os.__file__)):
        raise ImportError  # installed libraries keep the usual finder
    return _fresh_finder(folder)


def set_up_imports(folders: list[str], virtualenv: str) -> None:
    """Symlinks are resolved now, so that a flipped `current` mixes no two releases."""
    sys.path_hooks.insert(0, _app_finder)
    if virtualenv:
        _use_virtualenv(os.path.realpath(virtualenv))
    sys.path[:0] = map(os.path.realpath, folders)


def _use_virtualenv(folder: str) -> None:
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    packages = f"{folder}/lib/{version}/site-packages"
    if not os.path.isdir(packages):
        libraries = os.listdir(f"{folder}/lib") if os.path.isdir(f"{folder}/lib") else []
        others = [name for name in libraries if name.startswith(("python", "pypy"))]
        if not others:
            raise ValueError(f"{folder} is not a virtual environment: it has no lib/{version}")
        raise ValueError(
            f"{folder} was made for {others[0]}, but workerd runs on {version}; make it again with "
            f"{version}, or install workerd into it and run {folder}/bin/workerd"
        )
    before = list(sys.path)
    site.addsitedir(packages)
    added = [packages, *(entry for entry in sys.path if entry not in before)]
    ours = next((n for n, entry in enumerate(before) if "-packages" in entry), len(before))
    sys.path[:] = dict.fromkeys(before[:ours] + added + before[ours:])
    sys.executable = f"{folder}/bin/python"  # for tasks that start Python themselves
