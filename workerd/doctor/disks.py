"""Whether the spool and the state lie somewhere fit for them."""

import os
from collections.abc import Iterator
from pathlib import Path

from workerd.core.parsing.values import show_size
from workerd.doctor.findings import Finding, command
from workerd.doctor.site import Site, nearest
from workerd.linux.mounts import mount_of
from workerd.spool.watch import SCAN_PERIOD

_USUAL_PLACES = {"spool": "/var/spool/workerd", "state": "/var/lib/workerd"}
_REMOTE = ("nfs", "cifs", "smb", "ceph", "9p", "virtiofs", "vboxsf", "lustre", "fuse.")
_FLEETING = {"tmpfs": "a reboot", "ramfs": "a reboot", "overlay": "a new container"}
_LEAST_BYTES, _LEAST_FILES, _LOW_SHARE = 64 << 20, 1000, 0.05


def _move(name: str, folder: str) -> str:
    place = _USUAL_PLACES[name]
    if os.path.realpath(folder) == place or os.path.exists(place):
        place = f"/srv/workerd-{name}"
    return f"{command('mv', folder, place)}  # while stopped, to a local disk; set {name}: {place}"


def private_tmp(site: Site) -> Iterator[Finding]:
    spool = site.catalog.spool
    for tmp in ("/tmp", "/var/tmp"):
        if spool and Path(spool).resolve().is_relative_to(tmp):
            text = (
                f"{spool} is under {tmp}: a service with PrivateTmp, as web servers often are, "
                "sees another folder there, and old files are cleaned away"
            )
            yield Finding("warning", text, _move("spool", spool))


def file_systems(site: Site) -> Iterator[Finding]:
    catalog = site.catalog
    for name, folder in site.folders.items():
        place, move = nearest(folder), _move(name, folder)
        kind = mount_of(place).kind
        if os.statvfs(place).f_flag & os.ST_RDONLY:
            yield Finding("problem", f"{folder} is on a read-only file system", move)
        if name == "state" and catalog.store:
            continue  # the jobs are in PostgreSQL
        if kind in _FLEETING:
            text = f"{folder} is on {kind}, so {_FLEETING[kind]} loses the jobs in it"
            yield Finding("warning", text, move)
        elif kind.startswith(_REMOTE) and name == "state":
            yield Finding("problem", f"{folder} is on {kind}, where SQLite is not safe", move)
        elif kind.startswith(_REMOTE):
            text = f"{folder} is on {kind}: a file from another host waits up to {SCAN_PERIOD:g}s"
            yield Finding("warning", text, move)
    if catalog.spool:
        yield from _split_spool(catalog.spool)


def _split_spool(spool: str) -> Iterator[Finding]:
    for name in ("incoming", "rejected", ".claimed"):
        folder = os.path.join(spool, name)
        if os.path.isdir(folder) and mount_of(folder).id != mount_of(spool).id:
            text = f"{folder} is on another mount than {spool}, so files cannot be moved"
            undo = "rm" if os.path.islink(folder) else "umount"
            yield Finding("problem", text, f"{command(undo, folder)}  # and mount the whole spool")


def free_space(site: Site) -> Iterator[Finding]:
    for folder in site.folders.values():
        place = nearest(folder)
        disk = os.statvfs(place)
        top = next(each for each in (Path(place), *Path(place).parents) if each.is_mount())
        largest = "| sort -h | tail  # then delete, or shorten `retention:`"
        free = disk.f_bavail * disk.f_frsize
        if disk.f_blocks and (free < _LEAST_BYTES or disk.f_bavail < disk.f_blocks * _LOW_SHARE):
            yield Finding(
                "problem" if free < _LEAST_BYTES else "warning",
                f"only {show_size(free)} are free for {folder}",
                f"{command('du', '-xh', top)} {largest}",
            )
        if disk.f_files and disk.f_favail < _LEAST_FILES:
            text = f"only {disk.f_favail} more files fit in {folder}"
            yield Finding("problem", text, f"{command('du', '-x', '--inodes', top)} {largest}")
