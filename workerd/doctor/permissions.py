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
from workerd.doctor.patient import Patient, may, nearest
from workerd.linux import acls
from workerd.spool.layout import MODES


def folders(patient: Patient) -> Iterator[Finding]:
    catalog, user = patient.catalog, patient.name
    if not patient.uid:
        fix = "useradd --system workerd  # and put `user: workerd` in the catalog"
        yield Finding("warning", "tasks run as root", fix)
    for name, folder in patient.folders.items():
        yield from closed_parents(folder, user, f"u:{user}", patient.as_daemon())
        if not os.path.exists(folder):
            yield from _cannot_be_made(patient, folder, MODES[""] if name == "spool" else 0o700)
    for path in _daemons_own(patient):
        if patient.uid and os.stat(path).st_uid != patient.uid:
            with patient.as_daemon():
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


def _daemons_own(patient: Patient) -> list[str]:
    spool, state = Path(patient.catalog.spool), Path(patient.catalog.state)
    paths = [spool / name for name in MODES] + [spool / ".claimed/home", state]
    if not patient.catalog.spool:
        paths = [state]
    if may(str(state), os.R_OK):
        paths += sorted(state.iterdir())
    return [str(path) for path in paths if os.path.exists(path)]


def _cannot_be_made(patient: Patient, folder: str, mode: int) -> Iterator[Finding]:
    parent = nearest(folder)
    with patient.as_daemon():
        allowed = may(parent, os.W_OK)
    if not allowed:
        text = f"{folder} is missing, and the user {patient.name} may not make it"
        fix = command("install", "-d", "-o", patient.name, "-m", f"{mode:04o}", folder)
        # Started as root, a daemon with `user:` makes it first. systemd starts it as that user.
        yield Finding("warning" if patient.catalog.user else "problem", text, fix)


def closed_parents(
    path: str, who: str, entry: str, acting: AbstractContextManager[None]
) -> Iterator[Finding]:
    parents = [str(each) for each in reversed(Path(path).resolve().parents) if os.path.isdir(each)]
    with acting:
        closed = [each for each in parents if not may(each, os.X_OK)]
    if closed:
        text = f"{who} may not enter {closed[0]}, so cannot reach {path}"
        yield Finding("problem", text, command("setfacl", "-m", f"{entry}:x", closed[0]))


def submitters(patient: Patient) -> Iterator[Finding]:
    group, spool = patient.catalog.submitters, patient.catalog.spool
    if not group or not spool:
        return
    try:
        gid = grp.getgrnam(group).gr_gid
    except KeyError:
        yield Finding("problem", f"there is no group {group}", command("groupadd", "-r", group))
        return
    if patient.uid and gid not in patient.groups:
        text = f"{patient.name} is not in {group}, so cannot give the spool's folders to it"
        yield Finding("warning", text, command("usermod", "-aG", group, patient.name))
    incoming = f"{spool}/incoming"
    yield from closed_parents(
        incoming, f"the group {group}", f"g:{group}", patient.as_member_of(gid)
    )
    for name, mode in MODES.items():
        folder = os.path.join(spool, name)
        if not (mode & stat.S_ISGID and os.path.isdir(folder)):
            continue
        if os.stat(folder).st_gid != gid or _mode(folder) & 0o3070 != mode & 0o3070:
            fix = f"{command('chgrp', group, folder)} && {_chmod(mode, folder)}"
            text = f"{folder} must have the group {group} and the mode {mode:04o}"
            yield Finding("problem", text, fix)
    if patient.uid and acls.has_default(incoming) is False:
        text = f"{patient.name} cannot read a job file that is written with umask 077"
        entries = f"u:{patient.name}:rwx,g::-"
        yield Finding("warning", text, command("setfacl", "-d", "-m", entries, incoming))
    if patient.uid and not patient.catalog.share_replies:
        yield from _replies_without_acls(patient)


def _replies_without_acls(patient: Patient) -> Iterator[Finding]:
    replies = f"{patient.catalog.spool}/replies"
    if acls.has_default(nearest(replies)) is None:
        text = f"{replies} is on a file system without ACLs, so no submitter can read its replies"
        fix = (
            f"{command('findmnt', '-T', nearest(replies))}  # move the spool to one with ACLs, or "
            "let all submitters read all replies with `share_replies: true`"
        )
        yield Finding("problem", text, fix)


def catalog_files(patient: Patient) -> Iterator[Finding]:
    catalog, user = patient.catalog, patient.name
    pools = pools_of(catalog).values()
    secrets = [file for pool in pools if not pool.user for file in pool.env_file]
    secrets.append(catalog.outbound.secret_file)
    if catalog.http:
        secrets += [catalog.http.token_file, catalog.http.private_key]
    if re.search(r"^\w+://[^/@]*:[^/@]+@|[?&]password=", catalog.store):
        secrets.append(catalog.file)
    for file in filter(os.path.isfile, [catalog.file, *secrets]):
        with patient.as_daemon():
            readable = may(file, os.R_OK)
        guard = f"{command('chgrp', patient.gid, file)} && {command('chmod', 'g+r,o=', file)}"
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
