"""The spool's folders, and which names in `incoming/` are job files."""

import grp
import os
import stat

from workerd.core.errors import CatalogError, WorkerdError
from workerd.linux import acls

# Submitters may add to incoming/ and receipts/, and read their own replies, and nothing else.
MODES = {
    "": 0o755,
    "incoming": 0o3770,
    "receipts": 0o3770,
    "replies": 0o2750,
    "rejected": 0o700,
    ".claimed": 0o700,
    ".claimed/kept": 0o700,
}
_ENDINGS = (b".json", b".jsonl", b".ndjson")


def is_job_file(name: bytes) -> bool:
    return name.lower().endswith(_ENDINGS) and not name.startswith(b".")


def make_spool(spool: str, submitters: str = "", owner: tuple[int, int] = (-1, -1)) -> None:
    """Make the folders that are missing. Those that exist keep their modes."""
    try:
        group = grp.getgrnam(submitters).gr_gid if submitters else None
    except KeyError:
        raise CatalogError(f"submitters: there is no such group; groupadd {submitters}") from None
    for name, mode in MODES.items():
        folder = os.path.join(spool, name)
        if not os.path.isdir(folder):
            _make(folder, mode, owner)
        if group is not None and mode & stat.S_ISGID and os.stat(folder).st_gid != group:
            try:
                os.chown(folder, -1, group, follow_symlinks=False)
            except PermissionError:
                raise WorkerdError(
                    f"submitters: {folder} cannot be given to {submitters}; the daemon's user "
                    "must own it and be in that group, and `workerd doctor` prints the fix"
                ) from None
    incoming = f"{spool}/incoming"
    uid = os.geteuid()
    needs_acl = submitters and uid != 0 and os.stat(incoming).st_uid == uid  # root reads any file
    if needs_acl and acls.has_default(incoming) is False:
        acls.share_new_files(incoming, uid)


def _make(folder: str, mode: int, owner: tuple[int, int]) -> None:
    os.makedirs(folder, exist_ok=True)
    # Root may be doing this in the user's folder, where a symlink could take its place.
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.fchown(descriptor, *owner)
        os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
