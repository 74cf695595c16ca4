"""Which mount a path lies on."""

import os
from typing import NamedTuple


class Mount(NamedTuple):
    id: int
    kind: str  # such as ext4, nfs4 or fuse.sshfs


def mount_of(path: str) -> Mount:
    descriptor = os.open(path, os.O_PATH)
    try:
        with open(f"/proc/self/fdinfo/{descriptor}") as facts:
            id = next(line.split()[1] for line in facts if line.startswith("mnt_id:"))
    finally:
        os.close(descriptor)
    with open("/proc/self/mountinfo", errors="replace") as table:
        kinds = (row.partition(" - ")[2].split()[0] for row in table if row.split()[0] == id)
        return Mount(int(id), next(kinds, "unknown"))  # a chroot hides the mount that it lies in
