"""A host's lease, in a memory file, for templates to enforce while the master is stopped."""

import os
import struct
import time

from workerd.linux import libc

_LEASE, _POOL = struct.Struct("qd"), struct.Struct("q")
# Together, these stay well within the time that others wait after a lease's end: `leases.MARGIN`.
_GRACE = 0.5  # so that a master that runs acts first
PERIOD = 0.5  # between a template's looks


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # it runs on while the machine sleeps


class Fence:
    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = libc.memory_file("fence")
            os.ftruncate(descriptor, _LEASE.size + _POOL.size)
        self.descriptor = descriptor

    def for_readers(self) -> int:
        """A descriptor through which a pool that runs as another user cannot change it."""
        os.fchmod(self.descriptor, 0o400)
        return os.open(f"/proc/self/fd/{self.descriptor}", os.O_RDONLY)

    def set_lease(self, number: int, end: float) -> None:
        os.pwrite(self.descriptor, _LEASE.pack(number, end), 0)

    def set_pool_lease(self, number: int) -> None:
        """The lease under which workers run jobs; 0 once the master has ended them itself."""
        os.pwrite(self.descriptor, _POOL.pack(number), _LEASE.size)

    def breached(self) -> bool:
        """Whether workers may be running jobs that the lease no longer covers."""
        asked_at = now()
        data = os.pread(self.descriptor, _LEASE.size + _POOL.size, 0)
        number, end = _LEASE.unpack_from(data)
        (pool_number,) = _POOL.unpack_from(data, _LEASE.size)
        if not pool_number:
            return False
        return bool(number != pool_number or asked_at > end + _GRACE)
