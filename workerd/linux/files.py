"""Writing files so that they appear whole, and survive a power cut."""

import contextlib
import gc
import io
import os
from collections.abc import Iterator

from workerd.linux import IS_LINUX, acls


def exists(path: str | bytes) -> bool:
    """Unlike `os.path.lexists`, it raises an I/O error rather than take it for an absence."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def sync_folder(folder: str | bytes) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_descriptors() -> list[int]:
    """One of them was the listing's own, and is closed by now."""
    return list(map(int, os.listdir("/proc/self/fd" if IS_LINUX else "/dev/fd")))


def flush_open_files() -> None:
    """Every file object of this process. It takes as long as a garbage collection."""
    for file in [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]:
        with contextlib.suppress(Exception):
            file.flush()


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def publish(
    draft: str, path: str, data: bytes, *, sync: bool, mode: int = 0o644, reader: int | None = None
) -> None:
    """Write `data` under a name that readers ignore, then rename it to `path`."""
    descriptor = create(draft, mode, reader)
    try:
        try:
            write_all(descriptor, data)
            if sync:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.rename(draft, path)
    except BaseException:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
        raise


def create(path: str, mode: int, reader: int | None = None) -> int:
    """Open a new file that has `mode` whatever the umask, and that `reader` may read too.

    Without ACLs, root gives the file to `reader`. Any other user can only keep it closed.
    """
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(path, flags, mode)
    except FileExistsError:  # left by a crash, and its last reader may still have it open
        os.unlink(path)
        descriptor = os.open(path, flags, mode)
    try:
        os.fchmod(descriptor, mode)
        if reader is not None and not acls.set_reader(descriptor, reader):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, reader, -1)
    except BaseException:
        os.close(descriptor)
        os.unlink(path)
        raise
    return descriptor


@contextlib.contextmanager
def socket_path(folder: str, name: str) -> Iterator[str]:
    """A name for a Unix socket in `folder` that fits the kernel's 108 bytes, however deep it is."""
    if not IS_LINUX:
        yield f"{folder}/{name}"
        return
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
