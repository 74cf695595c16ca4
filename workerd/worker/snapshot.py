"""Keep every worker of a pool on the code that its first worker imported.

The first worker notes the compiled code of each module that it imports, in a file that the master
holds. Later workers import from that file, whatever a deploy has done to the sources since.
"""

from __future__ import annotations

import marshal
import os
import sys
from importlib import machinery, util

from workerd.linux.files import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import CodeType, ModuleType

    _Module = tuple[str, list[str] | None, bytes]  # its file, its package's folders, and its code

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Snapshot:
    """A finder for `sys.meta_path`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        stored = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        self._modules: dict[str, _Module]
        self._discovered: list[str] | None
        self._modules, self._discovered = marshal.loads(stored) if stored else ({}, None)
        self._is_recording = not stored
        sys.meta_path.insert(sys.meta_path.index(machinery.PathFinder), self)

    def discovered(self, list_modules: Callable[[], list[str]]) -> list[str]:
        """The modules that `discover` found for the first worker."""
        if self._discovered is None:
            self._discovered = list_modules()
        return self._discovered

    def finish(self) -> None:
        """What is imported from now on comes from the disk."""
        if self._is_recording and not os.fstat(self._descriptor).st_size:
            write_all(self._descriptor, marshal.dumps((self._modules, self._discovered)))
        self._is_recording = False
        self._modules = {}
        os.close(self._descriptor)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        if name.partition(".")[0] == "workerd":
            return None
        if name in self._modules and not self._is_recording:
            file, folders, code = self._modules[name]
            loader = _KeptLoader(name, file, code)
            return util.spec_from_file_location(
                name, file, loader=loader, submodule_search_locations=folders
            )
        # An editable install has a finder of its own.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                is_source = type(spec.loader) is machinery.SourceFileLoader
                if is_source and spec.origin and _is_apps(spec.origin):
                    folders = spec.submodule_search_locations
                    spec.loader = _FreshLoader(name, spec.origin, self, folders)
                return spec
        return None

    def note(self, name: str, file: str, folders: list[str] | None, code: CodeType) -> None:
        if self._is_recording:
            self._modules[name] = (file, folders and list(folders), marshal.dumps(code))


def _is_apps(file: str) -> bool:
    return "-packages/" in file or not file.startswith(_STANDARD_LIBRARY)


class _KeptLoader(machinery.SourceFileLoader):
    def __init__(self, name: str, file: str, code: bytes) -> None:
        super().__init__(name, file)
        self._code = code

    def get_code(self, fullname: str) -> CodeType | None:
        code, self._code = self._code, b""  # once, which frees its memory
        return marshal.loads(code) if code else super().get_code(fullname)


class _FreshLoader(machinery.SourceFileLoader):
    def __init__(self, name: str, file: str, snapshot: Snapshot, folders: list[str] | None) -> None:
        super().__init__(name, file)
        self._snapshot = snapshot
        self._folders = folders

    def get_code(self, fullname: str) -> CodeType | None:
        code = super().get_code(fullname)
        if code:
            self._snapshot.note(fullname, self.path, self._folders, code)
        return code

    def get_data(self, path: str) -> bytes:
        """Python trusts bytecode whose source has the same size and second. An app's may differ."""
        is_apps_bytecode = path.endswith(".pyc") and "-packages" not in self.path
        if is_apps_bytecode and os.stat(path).st_mtime_ns <= os.stat(self.path).st_ctime_ns:
            raise FileNotFoundError(path)
        return super().get_data(path)
