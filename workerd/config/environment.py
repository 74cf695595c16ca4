"""The environment of tasks. It comes from the catalog, never from whoever started the daemon."""

import os
import pwd
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase

from workerd.core.catalog import Catalog, Pool
from workerd.core.errors import CatalogError
from workerd.protocol.control import JOBS_SOCKET

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Libraries look at these, and are right to find none in a daemon.
_OF_THE_TERMINAL = (
    *("TERM*", "COLORTERM", "NO_COLOR", "FORCE_COLOR", "CLICOLOR*", "COLUMNS", "LINES", "DISPLAY"),
    *("SHELL", "PWD", "EDITOR", "PAGER", "LC_*", "XDG_*", "VIRTUAL_ENV", "CONDA_*", "PYTEST_*"),
)


def task_environment(catalog: Catalog, pool: Pool, uid: int | None = None) -> dict[str, str]:
    """`uid` is the pool's user, unless that is this process's."""
    try:
        account = pwd.getpwuid(os.geteuid() if uid is None else uid)
        user = account.pw_name
        home = account.pw_dir
    except KeyError:  # a container's arbitrary uid
        user = str(os.geteuid())
        home = catalog.state
    # Resolved now, so that commands too stay on one release until the next reload.
    virtualenv = pool.virtualenv and os.path.realpath(pool.virtualenv)
    programs = f"{virtualenv}/bin" if virtualenv else os.path.dirname(sys.executable)
    is_system = programs in _SYSTEM_PATH.split(":")
    env = {
        "PATH": _SYSTEM_PATH if is_system else f"{programs}:{_SYSTEM_PATH}",
        "HOME": home,
        "USER": user,
        "LOGNAME": user,
        "LANG": "C.UTF-8",
        "WORKERD_SPOOL": catalog.spool,
        "WORKERD_CONFIG": catalog.file,
    }
    if not catalog.spool:
        env["WORKERD_SOCKET"] = f"{catalog.state}/{JOBS_SOCKET}"
    if virtualenv:
        env["VIRTUAL_ENV"] = virtualenv
    if sys.platform == "darwin":  # or a forked worker aborts when a library first uses Objective-C
        env["OBJC_DISABLE_INITIALIZE_FORK_SAFETY"] = "YES"
    for pattern in pool.pass_env:
        env |= {name: value for name, value in os.environ.items() if fnmatchcase(name, pattern)}
    for written in (*map(read_env_file, pool.env_file), pool.env):
        env |= {_as_utf8(name): _as_utf8(value) for name, value in written.items()}
    return env


def withheld(missed: Mapping[str, str]) -> list[str]:
    """A warning for each variable that the app lacks, at some place, and this process has."""
    return [
        f"{place}: the app reads ${name}, which is set here but does not reach tasks; "
        "name it in the catalog's pass_env"
        for name, place in sorted(missed.items())
        if os.environ.get(name) and not any(fnmatchcase(name, each) for each in _OF_THE_TERMINAL)
    ]


def _as_utf8(text: str) -> str:
    """Tasks run in a UTF-8 locale, but their environment is encoded in the daemon's."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def read_env_file(file: str) -> dict[str, str]:
    from dotenv.parser import parse_stream

    try:
        with open(file, encoding="utf-8-sig") as stream:
            bindings = list(parse_stream(stream))
    except OSError as error:
        raise CatalogError(f"{file}: env_file cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CatalogError(f"{file}: env_file is not UTF-8; save it as UTF-8") from None
    # The line itself is not shown: it may hold a secret.
    problems = [
        f"{file}:{each.original.line + _blank_lines(each.original.string)}: write NAME=value"
        for each in bindings
        if each.error or (each.key and each.value is None) or "\0" in each.original.string
    ]
    if problems:
        raise CatalogError(*problems)
    return {each.key: each.value or "" for each in bindings if each.key}


def _blank_lines(text: str) -> int:
    return text[: len(text) - len(text.lstrip())].count("\n")
