"""The spool's folders, and which names in `incoming/` are job files."""

import grp
import os

from workerd.core.errors import WorkerdError

# Submitters may add to incoming/ and receipts/, and read replies/, and nothing else.
_MODES = {"": 0o755, "incoming": 0o3770, "replies": 0o2750, "rejected": 0o700, ".claimed": 0o700}
_MODES["receipts"] = _MODES["incoming"]
_ENDINGS = (b".json", b".jsonl", b".ndjson")


def is_job_file(name: bytes) -> bool:
    return name.lower().endswith(_ENDINGS) and not name.startswith(b".")


def make_spool(spool: str, submitters: str = "", owner: tuple[int, int] = (-1, -1)) -> None:
    """Make the folders that are missing. Those that exist keep their modes."""
    try:
        group = grp.getgrnam(submitters).gr_gid if submitters else None
    except KeyError:
        raise WorkerdError(f"submitters: there is no such group; groupadd {submitters}") from None
    for name, mode in _MODES.items():
        folder = os.path.join(spool, name)
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
            os.chown(folder, *owner)
            os.chmod(folder, mode)
        if group is not None and mode & 0o2000 and os.stat(folder).st_gid != group:
            os.chown(folder, -1, group, follow_symlinks=False)
