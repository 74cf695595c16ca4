"""Writes the zip format, with Zip64 and Unix names, modes and times.

The standard zipfile cannot write a name that is not UTF-8, and takes 1.6 times the processor time
on files of a few hundred bytes.
"""

import os
import stat
import struct
import time
import zlib
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import BinaryIO

_LOCAL = struct.Struct("<4s3H4L2H")
_CENTRAL = struct.Struct("<4s4H4L5H2L")
_END = struct.Struct("<4s4H2LH")
_END64 = struct.Struct("<4sQ2H2L4Q")
_END64_LOCATOR = struct.Struct("<4sLQL")
_UNIX_TIME = struct.Struct("<2sHBl")  # the extra field that reaches before 1980

_STORED, _DEFLATED = 0, 8
_VERSION, _VERSION64, _MADE_ON_UNIX = 20, 45, 3 << 8
_UTF8_NAME = 0x800
_DOS_FOLDER = 0x10
_DOS_FIRST, _DOS_LAST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)
_SEE_ZIP64 = 0xFFFF_FFFF  # in place of a value that the Zip64 field holds
_LARGE = 1 << 31  # far enough below 4 GB for deflate to expand what it cannot shrink
_SMALL = 1 << 16


class ZipWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offset = 0
        self._directory = bytearray()
        self._count = 0

    def add(
        self, path: str, status: os.stat_result, chunks: Iterable[bytes], deflate: bool = False
    ) -> None:
        """Add a member of at most `status.st_size` bytes. A folder's path ends in a slash."""
        try:
            name, flags = path.encode(), _UTF8_NAME
        except UnicodeEncodeError:
            name, flags = os.fsencode(path), 0
        dos_time, unix_time = _times(status.st_mtime_ns // 10**9)
        large = status.st_size >= _LARGE
        zip64 = large or self._offset >= _LARGE
        method = _DEFLATED if deflate else _STORED
        about = (_VERSION64 if zip64 else _VERSION, flags, method, dos_time)

        def header(crc: int, packed: int, size: int) -> bytes:
            extra = unix_time
            if large:
                extra += _zip64_field(size, packed)
                packed = size = _SEE_ZIP64
            fields = _LOCAL.pack(b"PK\3\4", *about, crc, packed, size, len(name), len(extra))
            return fields + name + extra

        start, write = self._offset, self._file.write
        if status.st_size <= _SMALL:
            body = bytearray()
            crc, packed, size = _copy(chunks, body.extend, status.st_size, deflate)
            self._offset += write(header(crc, packed, size) + body)
        else:
            self._offset += write(header(0, 0, 0))
            crc, packed, size = _copy(chunks, write, status.st_size, deflate)
            self._offset += packed
            self._file.seek(start)
            write(header(crc, packed, size))
            self._file.seek(self._offset)

        extra = unix_time
        if zip64:
            extra += _zip64_field(size, packed, start)
            packed = size = start = _SEE_ZIP64
        mode = status.st_mode << 16
        if stat.S_ISDIR(status.st_mode):
            mode |= _DOS_FOLDER
        lengths = (packed, size, len(name), len(extra))
        self._directory += _CENTRAL.pack(
            b"PK\1\2", _MADE_ON_UNIX | _VERSION64, *about, crc, *lengths, 0, 0, 0, mode, start
        )
        self._directory += name + extra
        self._count += 1

    def finish(self) -> None:
        write = self._file.write
        count = self._count
        start = self._offset
        size = write(self._directory)
        if count >= 0xFFFF or start + size >= _LARGE:
            rest = _END64.size - 12
            write(
                _END64.pack(
                    b"PK\6\6", rest, _VERSION64, _VERSION64, 0, 0, count, count, size, start
                )
            )
            write(_END64_LOCATOR.pack(b"PK\6\7", 0, start + size, 1))
            count = min(count, 0xFFFF)
            start = min(start, _SEE_ZIP64)
            size = min(size, _SEE_ZIP64)
        write(_END.pack(b"PK\5\6", 0, 0, count, count, size, start, 0))


def _copy(
    chunks: Iterable[bytes], write: Callable[[bytes], object], expected: int, deflate: bool
) -> tuple[int, int, int]:
    """The checksum, the bytes written and the bytes read."""
    crc = packed = size = 0
    compressor = zlib.compressobj(*_tuning(expected.bit_length())) if deflate else None
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
        size += len(chunk)
        write(piece := compressor.compress(chunk) if compressor else chunk)
        packed += len(piece)
    if compressor:
        write(piece := compressor.flush())
        packed += len(piece)
    return crc, packed, size


@cache
def _tuning(size_bits: int) -> tuple[int, int, int, int]:
    """A small file gains little from a long search, or from tables that take long to set up."""
    window = min(max(size_bits + 1, 10), zlib.MAX_WBITS)
    return 5 if size_bits > 12 else 2, zlib.DEFLATED, -window, window - 7


def _zip64_field(*numbers: int) -> bytes:
    return struct.pack(f"<2H{len(numbers)}Q", 1, 8 * len(numbers), *numbers)


@lru_cache(maxsize=64)
def _times(seconds: int) -> tuple[int, bytes]:
    """The nearest DOS time, and the extra field with the exact one if that can hold it."""
    local = time.localtime(min(max(seconds, 0), 2**33))[:6]
    year, month, day, hour, minute, second = min(max(local, _DOS_FIRST), _DOS_LAST)
    dos = (year - 1980) << 25 | month << 21 | day << 16 | hour << 11 | minute << 5 | second // 2
    return dos, _UNIX_TIME.pack(b"UT", 5, 1, seconds) if -(2**31) <= seconds < 2**31 else b""
