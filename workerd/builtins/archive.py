"""A folder as a zip stream that `unzip` restores with its names, modes, times and symlinks."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO, NoReturn

from workerd.api.context import current_job
from workerd.builtins import folders
from workerd.builtins.zipformat import ZipWriter

_CHUNK = 1 << 20
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_COMPRESSED = (".7z", ".bz2", ".gz", ".jpg", ".mp4", ".png", ".webp", ".xz", ".zip", ".zst")

Exclude = Callable[[int, str], bool]


class Unreadable(Exception):
    """Sets a fault of the source apart from one of the archive."""

    def __init__(self, path: str, cause: OSError) -> None:
        self.path = path
        self.cause = cause


def _raise_unreadable(path: str, error: OSError) -> NoReturn:
    raise Unreadable(path, error)


def _total_size(top: int, exclude: Exclude) -> int:
    total = 0
    for folder, _, entry in folders.walk(top, _raise_unreadable):
        if entry.is_file(follow_symlinks=False) and not exclude(folder, entry.name):
            try:
                total += entry.stat(follow_symlinks=False).st_size
            except OSError:
                continue  # packing it will name the fault
    return total


def write_archive(top: int, file: BinaryIO, exclude: Exclude) -> dict[str, int]:
    """Zip what is under the folder `top`, and count it."""
    archive = ZipWriter(file)
    packer = _Packer(archive, _total_size(top, exclude))
    for folder, prefix, entry in folders.walk(top, _raise_unreadable):
        if not exclude(folder, entry.name) or entry.is_dir(follow_symlinks=False):
            packer.add(folder, prefix + entry.name, entry)
    archive.finish()
    done = packer.counts["bytes"]
    current_job().progress(done, done)
    return packer.counts


class _Packer:
    def __init__(self, archive: ZipWriter, total: int) -> None:
        self._archive = archive
        self._total = total
        self._reported = 0
        self.counts = dict.fromkeys(("files", "folders", "symlinks", "skipped", "bytes"), 0)

    def add(self, folder: int, path: str, entry: os.DirEntry[str]) -> None:
        descriptor = None
        try:
            if entry.is_file(follow_symlinks=False):
                descriptor = os.open(entry.name, _READ, dir_fd=folder)
            else:
                status = entry.stat(follow_symlinks=False)
                link = os.readlink(entry.name, dir_fd=folder) if entry.is_symlink() else None
        except FileNotFoundError:
            return  # removed since it was listed
        except OSError as error:
            _raise_unreadable(path, error)

        if descriptor is not None:
            try:
                self._add_file(path, descriptor)
            finally:
                os.close(descriptor)
        elif link is not None:
            self._archive.add(path, status, [os.fsencode(link)])
            self.counts["symlinks"] += 1
        elif stat.S_ISDIR(status.st_mode):
            self._archive.add(f"{path}/", status, [])
            self.counts["folders"] += 1
        else:
            self.counts["skipped"] += 1  # a socket, pipe or device

    def _add_file(self, path: str, descriptor: int) -> None:
        status = os.fstat(descriptor)
        deflate = status.st_size > 0 and not path.lower().endswith(_COMPRESSED)
        self._archive.add(path, status, self._chunks(path, descriptor, status.st_size), deflate)
        self.counts["files"] += 1

    def _chunks(self, path: str, descriptor: int, left: int) -> Iterator[bytes]:
        """Up to the size that the file had when opened, so that a growing one ends."""
        try:
            while left and (chunk := os.read(descriptor, min(left, _CHUNK))):
                left -= len(chunk)
                self._advance(len(chunk))
                yield chunk
        except OSError as error:
            _raise_unreadable(path, error)

    def _advance(self, size: int) -> None:
        done = self.counts["bytes"] = self.counts["bytes"] + size
        if done - self._reported >= _CHUNK:
            self._reported = done
            current_job().progress(done, max(done, self._total))
