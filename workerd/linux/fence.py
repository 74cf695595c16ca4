"""A host's lease, in a memory file, for templates to enforce while the master is stopped."""

import os
import struct
import time

_LEASE, _POOL = struct.Struct("qd"), struct.Struct("q")
# Together, these stay well within the time between `GIVE_UP` and `LEASE`.
_GRACE = 0.5  # so that a master that runs acts first
PERIOD = 0.5  # between a template's looks


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # it runs on while the machine sleeps


class Fence:
    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            descriptor = os.memfd_create("fence")
            os.ftruncate(descriptor, _LEASE.size + _POOL.size)
        self.descriptor = descriptor

    def set_lease(self, term: int, end: float) -> None:
        os.pwrite(self.descriptor, _LEASE.pack(term, end), 0)

    def set_pool_term(self, term: int) -> None:
        """The term under which workers run jobs; 0 once the master has ended them itself."""
        os.pwrite(self.descriptor, _POOL.pack(term), _LEASE.size)

    def breached(self) -> bool:
        """Whether workers may be running jobs that the lease no longer covers."""
        asked_at, data = now(), os.pread(self.descriptor, _LEASE.size + _POOL.size, 0)
        (term, end), (pool_term,) = _LEASE.unpack_from(data), _POOL.unpack_from(data, _LEASE.size)
        return bool(pool_term and (term != pool_term or asked_at > end + _GRACE))
