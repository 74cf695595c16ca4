"""POSIX ACLs, by which a file is opened to one more user or group without the rights of root."""

import errno
import os
import struct

from workerd.linux import IS_LINUX

_DEFAULT = "system.posix_acl_default"  # of a folder: it takes the place of the umask there
_ACCESS = "system.posix_acl_access"
_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")  # a tag, permissions and an id, as in linux/posix_acl_xattr.h
_OWNER, _USER, _GROUP, _NAMED_GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20
_NO_ID = 0xFFFFFFFF
_READ, _READ_WRITE, _ALL = 4, 6, 7
_UNAVAILABLE = (errno.EOPNOTSUPP, errno.EINVAL)  # the second is a uid that is not mapped


def has_default(folder: str) -> bool | None:
    """None on a file system without ACLs."""
    if not IS_LINUX:
        return None
    try:
        os.getxattr(folder, _DEFAULT)
    except OSError as error:
        return False if error.errno == errno.ENODATA else None
    return True


def share_new_files(folder: str, uid: int) -> None:
    """What is made in `folder` from now on is open to `uid`, and closed to its group."""
    os.setxattr(folder, _DEFAULT, _for_two_users(_ALL, uid, _ALL))


def set_reader(descriptor: int, uid: int) -> bool:
    """Let only the file's owner and `uid` read it. Returns False where there are no ACLs."""
    try:
        os.setxattr(descriptor, _ACCESS, _for_two_users(_READ_WRITE, uid, _READ))
    except OSError as error:
        if error.errno in _UNAVAILABLE:
            return False
        raise
    return True


def reader_of(file: int | bytes) -> int | None:
    """The user whom `set_reader` named, if the file's ACL is one that it made."""
    if not (acl := _access_of(file)):
        return None
    uid: int = _ENTRY.unpack_from(acl, len(_VERSION) + _ENTRY.size)[2]
    return uid if acl == _for_two_users(_READ_WRITE, uid, _READ) else None


def open_to_group(path: str, gid: int | None, rights: int) -> None:
    """Let only its owner use it, and with these rights the group, if one is given."""
    owners_rights = os.stat(path).st_mode >> 6 & _ALL
    os.setxattr(path, _ACCESS, _for_a_group(owners_rights, gid, rights))


def is_open_to_a_group(folder: str, rights: int) -> bool:
    """Whether its ACL is one that `open_to_group` has made."""
    if not (acl := _access_of(folder)):
        return False
    gid = _ENTRY.unpack_from(acl, len(_VERSION) + 2 * _ENTRY.size)[2]
    return acl == _for_a_group(_ALL, gid, rights)


def _access_of(file: int | str | bytes) -> bytes:
    try:
        return os.getxattr(file, _ACCESS)
    except OSError as error:
        if error.errno in (errno.ENODATA, *_UNAVAILABLE):
            return b""
        raise


def _for_a_group(owners_rights: int, gid: int | None, rights: int) -> bytes:
    named = [] if gid is None else [(_NAMED_GROUP, rights, gid), (_MASK, rights, _NO_ID)]
    return _acl(
        [(_OWNER, owners_rights, _NO_ID), (_GROUP, 0, _NO_ID), *named, (_OTHERS, 0, _NO_ID)]
    )


def _for_two_users(owners_rights: int, uid: int, rights: int) -> bytes:
    entries = [
        (_OWNER, owners_rights, _NO_ID),
        (_USER, rights, uid),
        (_GROUP, 0, _NO_ID),
        (_MASK, rights, _NO_ID),
        (_OTHERS, 0, _NO_ID),
    ]
    return _acl(entries)


def _acl(entries: list[tuple[int, int, int]]) -> bytes:
    return _VERSION + b"".join(_ENTRY.pack(*each) for each in entries)
