"""Whether anybody but root could change a file, or put another in its place."""

import os
import stat

_MOST_LINKS = 40
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def open_to_others(path: str, links: int = 0) -> str | None:
    """The first folder, link or file on the way to `path` that is not root's alone."""
    reached = "/"
    names = path.split("/")
    for number, name in enumerate(names):
        step = os.path.normpath(os.path.join(reached, name))
        try:
            status = os.lstat(step)
        except OSError:  # in a sticky folder, anybody could make it
            return reached if os.stat(reached).st_mode & _OTHERS_WRITE else None
        if status.st_uid:
            return step
        if stat.S_ISLNK(status.st_mode):
            if links == _MOST_LINKS:
                return step
            target = os.path.join(reached, os.readlink(step), *names[number + 1 :])
            return open_to_others(target, links + 1)
        # In a sticky folder such as /tmp, nobody can replace what is root's.
        is_sticky_folder = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        if status.st_mode & _OTHERS_WRITE and not is_sticky_folder:
            return step
        reached = step
    return None
