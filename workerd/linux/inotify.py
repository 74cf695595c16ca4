"""A non-blocking inotify watch on one folder."""

import contextlib
import os
import struct

from workerd.linux import libc

MODIFY = 0x2
CLOSE_WRITE = 0x8
MOVED_TO = 0x80
CREATE = 0x100
DELETE_SELF = 0x400
MOVE_SELF = 0x800
OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")
_LARGEST_EVENT = _EVENT.size + 256


class Watch:
    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(1 << 16))
        self.descriptor = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, folder: bytes, mask: int) -> None:
        libc.call("inotify_add_watch", self.descriptor, folder, mask)

    def events(self) -> list[tuple[int, bytes]]:
        """The (mask, name) of each event that has happened since the last call."""
        data = b""
        with contextlib.suppress(BlockingIOError):
            while True:
                size = os.readv(self.descriptor, [self._buffer])
                data += self._buffer[:size]
                if size < len(self._buffer) - _LARGEST_EVENT:  # so the kernel had no more
                    break
        found = []
        offset = 0
        while offset < len(data):
            _, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            found.append((mask, data[offset - length : offset].rstrip(b"\0")))
        return found

    def close(self) -> None:
        os.close(self.descriptor)
