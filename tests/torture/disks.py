"""Small file systems of our own. They are mounted in a private namespace, which needs root."""

import contextlib
import os
import subprocess

from workerd.linux import libc

_CLONE_NEWNS, _RECURSIVE_PRIVATE = 0x20000, 0x4000 | 0x40000


def go_private():
    """As `unshare -m` does: from now on only this thread and its children see what it mounts."""
    libc.call("unshare", _CLONE_NEWNS)
    libc.call("mount", b"none", b"/", None, _RECURSIVE_PRIVATE, None)


@contextlib.contextmanager
def mounted(source, folder, options, kind="tmpfs"):
    go_private()
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", kind, "-o", options, source, folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def no_space(folder):
    filler = folder / "filler"
    with contextlib.suppress(OSError), open(filler, "wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))
    assert not os.statvfs(folder).f_bavail
    yield
    filler.unlink()


@contextlib.contextmanager
def no_inodes(folder):
    fillers = []
    while os.statvfs(folder).f_favail:
        fillers.append(folder / f"filler{len(fillers)}")
        fillers[-1].touch()
    yield
    for filler in fillers:
        filler.unlink()
