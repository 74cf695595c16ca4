"""Whether the daemon and its submitters can reach what they need, and others cannot."""

import grp
import os
import re
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from workerd.core.pools import pools_of
from workerd.doctor.findings import Finding, command
from workerd.doctor.site import Site, may, nearest
from workerd.linux import acls
from workerd.spool.layout import MODES


def folders(site: Site) -> Iterator[Finding]:
    catalog, user = site.catalog, site.name
    if not site.uid:
        fix = "useradd --system workerd  # and put `user: workerd` in the catalog"
        yield Finding("warning", "tasks run as root", fix)
    for name, folder in site.folders.items():
        yield from closed_parents(folder, user, f"u:{user}", site.as_daemon())
        if not os.path.exists(folder):
            yield from _cannot_be_made(site, folder, MODES[""] if name == "spool" else 0o700)
    for path in _daemons_own(site):
        if site.uid and os.stat(path).st_uid != site.uid:
            with site.as_daemon():
                usable = may(path, os.R_OK | os.W_OK) and not os.stat(path).st_mode & stat.S_ISVTX
            if not usable:
                text = f"{path} does not belong to {user}, who runs the daemon"
                yield Finding("problem", text, command("chown", user, path))
    for_operators = os.path.isdir(catalog.state) and acls.is_open_to_a_group(catalog.state, os.X_OK)
    if _mode(catalog.state) & 0o077 and not for_operators:
        text = f"other users can enter {catalog.state}, which holds every job's arguments"
        yield Finding("warning", text, command("chmod", "0700", catalog.state))
    if not catalog.spool:
        return
    for name, mode in MODES.items():
        folder = os.path.join(catalog.spool, name).rstrip("/")
        if _mode(folder) & ~mode & 0o006:
            verb = "write to" if _mode(folder) & stat.S_IWOTH else "read"
            yield Finding("problem", f"every user can {verb} {folder}", _chmod(mode, folder))


def _daemons_own(site: Site) -> list[str]:
    spool, state = Path(site.catalog.spool), Path(site.catalog.state)
    paths = []
    if site.catalog.spool:
        paths += [spool / name for name in (*MODES, ".claimed/home")]
    paths.append(state)
    if may(str(state), os.R_OK):
        paths += sorted(state.iterdir())
    return [str(path) for path in paths if os.path.exists(path)]


def _cannot_be_made(site: Site, folder: str, mode: int) -> Iterator[Finding]:
    parent = nearest(folder)
    with site.as_daemon():
        allowed = may(parent, os.W_OK)
    if not allowed:
        text = f"{folder} is missing, and the user {site.name} may not make it"
        fix = command("install", "-d", "-o", site.name, "-m", f"{mode:04o}", folder)
        # Started as root, a daemon with `user:` makes it first. systemd starts it as that user.
        yield Finding("warning" if site.catalog.user else "problem", text, fix)


def closed_parents(
    path: str, who: str, entry: str, acting: AbstractContextManager[None]
) -> Iterator[Finding]:
    parents = [str(each) for each in reversed(Path(path).resolve().parents) if os.path.isdir(each)]
    with acting:
        closed = [each for each in parents if not may(each, os.X_OK)]
    if closed:
        text = f"{who} may not enter {closed[0]}, so cannot reach {path}"
        yield Finding("problem", text, command("setfacl", "-m", f"{entry}:x", closed[0]))


def submitters(site: Site) -> Iterator[Finding]:
    group, spool = site.catalog.submitters, site.catalog.spool
    if not group or not spool:
        return
    try:
        gid = grp.getgrnam(group).gr_gid
    except KeyError:
        yield Finding("problem", f"there is no group {group}", command("groupadd", "-r", group))
        return
    if site.uid and gid not in site.groups:
        text = f"{site.name} is not in {group}, so cannot give the spool's folders to it"
        yield Finding("warning", text, command("usermod", "-aG", group, site.name))
    incoming = f"{spool}/incoming"
    yield from closed_parents(incoming, f"the group {group}", f"g:{group}", site.as_member_of(gid))
    for name, mode in MODES.items():
        folder = os.path.join(spool, name)
        if not (mode & stat.S_ISGID and os.path.isdir(folder)):
            continue
        if os.stat(folder).st_gid != gid or _mode(folder) & 0o3070 != mode & 0o3070:
            fix = f"{command('chgrp', group, folder)} && {_chmod(mode, folder)}"
            text = f"{folder} must have the group {group} and the mode {mode:04o}"
            yield Finding("problem", text, fix)
    if site.uid and acls.has_default(incoming) is False:
        text = f"{site.name} cannot read a job file that is written with umask 077"
        entries = f"u:{site.name}:rwx,g::-"
        yield Finding("warning", text, command("setfacl", "-d", "-m", entries, incoming))
    if site.uid and not site.catalog.share_replies:
        yield from _replies_without_acls(site)


def _replies_without_acls(site: Site) -> Iterator[Finding]:
    replies = f"{site.catalog.spool}/replies"
    if acls.has_default(nearest(replies)) is None:
        text = f"{replies} is on a file system without ACLs, so no submitter can read its replies"
        fix = (
            f"{command('findmnt', '-T', nearest(replies))}  # move the spool to one with ACLs, or "
            "let all submitters read all replies with `share_replies: true`"
        )
        yield Finding("problem", text, fix)


def catalog_files(site: Site) -> Iterator[Finding]:
    catalog, user = site.catalog, site.name
    pools = pools_of(catalog).values()
    secrets = [file for pool in pools if not pool.user for file in pool.env_file]
    secrets.append(catalog.outbound.secret_file)
    if catalog.http:
        secrets += [catalog.http.token_file, catalog.http.private_key]
    if re.search(r"^\w+://[^/@]*:[^/@]+@|[?&]password=", catalog.store):
        secrets.append(catalog.file)
    for file in filter(os.path.isfile, [catalog.file, *secrets]):
        with site.as_daemon():
            readable = may(file, os.R_OK)
        guard = f"{command('chgrp', site.gid, file)} && {command('chmod', 'g+r,o=', file)}"
        if not readable:
            fix = command("setfacl", "-m", f"u:{user}:r", file)
            yield Finding("problem", f"{user} may not read {file}", fix)
        elif _mode(file) & stat.S_IWOTH:
            text = f"every user can change {file}, and so what {user} runs"
            yield Finding("problem", text, command("chmod", "o-w", file))
        elif file in secrets and _mode(file) & stat.S_IROTH:
            yield Finding("warning", f"every user can read the secrets in {file}", guard)
    for file in [file for pool in pools if pool.user for file in pool.env_file]:
        if _mode(file) & stat.S_IROTH:  # root reads it for the pool
            text = f"every user can read the secrets in {file}"
            yield Finding("warning", text, _chmod(0o600, file))


def _mode(path: str) -> int:
    return stat.S_IMODE(os.stat(path).st_mode) if os.path.exists(path) else 0


def _chmod(mode: int, path: str) -> str:
    return command("chmod", f"{mode:04o}", path)
