"""A folder's default ACL, which takes the place of the umask for files that are made in it."""

import errno
import os
import struct

_ATTRIBUTE = "system.posix_acl_default"
_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")  # a tag, permissions and an id, as in linux/posix_acl_xattr.h
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
_NO_ID = 0xFFFFFFFF


def has_default(folder: str) -> bool | None:
    """None on a file system without ACLs."""
    try:
        os.getxattr(folder, _ATTRIBUTE)
    except OSError as error:
        return False if error.errno == errno.ENODATA else None
    return True


def share_new_files(folder: str, uid: int) -> None:
    """What is made in `folder` from now on is open to `uid`, and readable by its group."""
    entries = [
        (_OWNER, 7, _NO_ID),
        (_USER, 7, uid),
        (_GROUP, 4, _NO_ID),
        (_MASK, 7, _NO_ID),
        (_OTHERS, 0, _NO_ID),
    ]
    os.setxattr(folder, _ATTRIBUTE, _VERSION + b"".join(_ENTRY.pack(*each) for each in entries))
