"""Writing files so that they appear whole, and survive a power cut."""

import contextlib
import os
from collections.abc import Iterator


def sync_folder(folder: str | bytes) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def publish(
    draft: str, path: str, data: bytes, *, sync: bool, mode: int = 0o644, link: str = ""
) -> None:
    """Write `data` under a name that readers ignore, then rename it to `path`.

    `link` is a second name for the file, which it has before it has `path`.
    """
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode)
    try:
        try:
            os.fchmod(descriptor, mode)  # whatever the umask: the folder decides who may read
            write_all(descriptor, data)
            if sync:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        if link:
            os.link(draft, link)
        os.rename(draft, path)
    except BaseException:
        for name in (draft, link):
            if os.path.lexists(name):
                os.unlink(name)
        raise


@contextlib.contextmanager
def socket_path(folder: str, name: str) -> Iterator[str]:
    """A name for a Unix socket in `folder` that fits the kernel's 108 bytes, however deep it is."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
