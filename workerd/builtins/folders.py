"""Folders by descriptor, so that a symlink swapped in after a check leads nowhere."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from workerd.core.errors import quoted

_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW
_PASSING = getattr(os, "O_PATH", os.O_RDONLY)  # only Linux can pass a folder that it may not read
PARTIAL = ".workerd-partial-"  # starts the name of a file that is still being written


def trouble(verb: str, path: str, error: OSError) -> str:
    return f"cannot {verb} {quoted(path, 1000)}: {error.strerror}"


@contextmanager
def opened(real_path: str, create: bool = False) -> Iterator[int]:
    """Open a folder one step at a time, following no symlink."""
    folder = os.open("/", _PASSING)
    try:
        steps = [(name, _PASSING) for name in real_path.split("/") if name]
        for name, access in [*steps, (".", os.O_RDONLY)]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, access | _FOLDER, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def walk(
    top: int, on_error: Callable[[str, OSError], None], recursive: bool = True
) -> Iterator[tuple[int, str, os.DirEntry[str]]]:
    """Each entry under `top`, after its folder's descriptor and relative path (`""`, `a/b/`)."""
    stack = []

    def enter(parent: int, name: str, prefix: str) -> None:
        folder = None
        try:
            folder = os.open(name, os.O_RDONLY | _FOLDER, dir_fd=parent)
            stack.append((folder, prefix, os.scandir(folder)))
        except OSError as error:
            if folder is not None:
                os.close(folder)
            if error.errno != errno.ENOENT:
                on_error(prefix, error)

    def leave() -> None:
        folder, _, entries = stack.pop()
        entries.close()
        os.close(folder)

    try:
        enter(top, ".", "")
        while stack:
            folder, prefix, entries = stack[-1]
            try:
                for entry in entries:
                    yield folder, prefix, entry
                    if recursive and entry.is_dir(follow_symlinks=False):
                        enter(folder, entry.name, f"{prefix}{entry.name}/")
                        break
                else:
                    leave()
            except OSError as error:
                leave()
                on_error(prefix, error)
    finally:
        while stack:
            leave()


@contextmanager
def replacing(
    folder: int, name: str, mode: int, before_swap: Callable[[], None] = lambda: None
) -> Iterator[BinaryIO]:
    """A file that takes the place of `name` once it is whole and on disk.

    Until then it has no name, where the file system can do that, so a kill leaves nothing behind.
    """
    partial = PARTIAL + os.urandom(8).hex()
    try:
        descriptor = os.open(".", os.O_WRONLY | os.O_TMPFILE, mode, dir_fd=folder)
        nameless = True
    except (OSError, AttributeError):  # NFS, or a system that is not Linux
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        nameless = False
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            _inherit_access(descriptor, folder, name)
            os.fsync(descriptor)
            if nameless:
                os.link(f"/proc/self/fd/{descriptor}", partial, dst_dir_fd=folder)
        before_swap()
        os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
        os.fsync(folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial, dir_fd=folder)


def _inherit_access(descriptor: int, folder: int, name: str) -> None:
    """Keep the group and mode given to our earlier file. A stranger's file has no say."""
    with suppress(FileNotFoundError, PermissionError):
        old = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if old.st_uid == os.geteuid() and stat.S_ISREG(old.st_mode):
            os.fchown(descriptor, -1, old.st_gid)
            os.fchmod(descriptor, old.st_mode & 0o666)
