"""A folder as a zip stream that `unzip` restores with its names, modes, times and symlinks."""

import os
import stat
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO, NoReturn
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from workerd.builtins import folders
from workerd.context import current_job

_CHUNK = 1 << 20
_DOS_FIRST, _DOS_LAST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)
_DOS_FOLDER = 0x10
_UTF8_NAME = 0x800
_UNIX_TIME = struct.Struct("<2sHBl")  # the "UT" extra field, which reaches before 1980
_COMPRESSED = (
    ".7z",
    ".bz2",
    ".gz",
    ".jpeg",
    ".jpg",
    ".mp4",
    ".png",
    ".webp",
    ".xz",
    ".zip",
    ".zst",
)

Exclude = Callable[[int, str], bool]


class Unreadable(Exception):
    """Sets a fault of the source apart from one of the archive."""

    def __init__(self, path: str, cause: OSError) -> None:
        self.path = path
        self.cause = cause


class _Member(ZipInfo):
    __slots__ = ()

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        """A name that is not UTF-8, which zipfile refuses, is stored as the bytes it has."""
        try:
            return self.filename.encode(), self.flag_bits | _UTF8_NAME
        except UnicodeEncodeError:
            return os.fsencode(self.filename), self.flag_bits


def _member(path: str, status: os.stat_result) -> _Member:
    seconds = status.st_mtime_ns // 10**9
    local = time.localtime(min(max(seconds, 0), 2**33))[:6]
    member = _Member(path, min(max(local, _DOS_FIRST), _DOS_LAST))
    member.external_attr = status.st_mode << 16 | _DOS_FOLDER * stat.S_ISDIR(status.st_mode)
    if -(2**31) <= seconds < 2**31:
        member.extra = _UNIX_TIME.pack(b"UT", 5, 1, seconds)
    return member


def _give_up(path: str, error: OSError) -> NoReturn:
    raise Unreadable(path, error)


def _entries(top: int, exclude: Exclude) -> Iterator[tuple[int, str, os.DirEntry[str]]]:
    for folder, prefix, entry in folders.walk(top, _give_up):
        if entry.is_dir(follow_symlinks=False) or not exclude(folder, entry.name):
            yield folder, prefix + entry.name, entry


def write_archive(top: int, file: BinaryIO, exclude: Exclude) -> dict[str, int]:
    """Zip what is under the folder `top`, and count it."""
    total = 0
    for _, _, entry in _entries(top, exclude):
        if entry.is_file(follow_symlinks=False):
            with suppress(OSError):  # the second pass names it
                total += entry.stat(follow_symlinks=False).st_size
    with ZipFile(file, "w") as archive:
        writer = _Writer(archive, total)
        for folder, path, entry in _entries(top, exclude):
            writer.add(folder, path, entry)
    done = writer.counts["bytes"]
    current_job().progress(done, done)
    return writer.counts


class _Writer:
    def __init__(self, archive: ZipFile, total: int) -> None:
        self._archive = archive
        self._total = total
        self._reported = 0
        self.counts = dict.fromkeys(("files", "folders", "symlinks", "skipped", "bytes"), 0)

    def add(self, folder: int, path: str, entry: os.DirEntry[str]) -> None:
        descriptor = None
        try:
            if entry.is_file(follow_symlinks=False):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                descriptor = os.open(entry.name, flags, dir_fd=folder)
            else:
                status = entry.stat(follow_symlinks=False)
                link = os.readlink(entry.name, dir_fd=folder) if entry.is_symlink() else None
        except FileNotFoundError:
            return  # removed since it was listed
        except OSError as error:
            _give_up(path, error)

        if descriptor is not None:
            try:
                self._add_file(path, descriptor)
            finally:
                os.close(descriptor)
        elif link is not None:
            self._archive.writestr(_member(path, status), os.fsencode(link))
            self.counts["symlinks"] += 1
        elif stat.S_ISDIR(status.st_mode):
            self._archive.writestr(_member(f"{path}/", status), b"")
            self.counts["folders"] += 1
        else:
            self.counts["skipped"] += 1  # a socket, pipe or device

    def _add_file(self, path: str, descriptor: int) -> None:
        status = os.fstat(descriptor)
        member = _member(path, status)
        # The size decides on Zip64. Reading no further also ends a file that keeps growing.
        left = member.file_size = status.st_size
        if left and not path.lower().endswith(_COMPRESSED):
            member.compress_type = ZIP_DEFLATED
        with self._archive.open(member, "w") as stream:
            while left:
                try:
                    chunk = os.read(descriptor, min(left, _CHUNK))
                except OSError as error:
                    _give_up(path, error)
                if not chunk:
                    break
                stream.write(chunk)
                left -= len(chunk)
                self._advance(len(chunk))
        self.counts["files"] += 1

    def _advance(self, size: int) -> None:
        done = self.counts["bytes"] = self.counts["bytes"] + size
        if done - self._reported >= _CHUNK:
            self._reported = done
            current_job().progress(done, max(done, self._total))
