"""The pools of an imported crontab, and the private files that hold their variables."""

import itertools
import os
import pwd
import re
import stat
from collections.abc import Iterator
from typing import Any

from workerd.config.crontab_shell import in_double_quotes
from workerd.config.environment import read_env_file
from workerd.core.errors import CatalogError, UsageError

OVERLAPS = 10  # how many jobs of one line may run at once
READ_BY_CRON = ["/etc/environment", "/etc/default/locale"]  # through PAM
_PUBLIC = re.compile(r"SHELL|PATH|HOME|LOGNAME|TZ|LANG|LC_\w+|MAIL(TO|FROM)|CRON_TZ|RANDOM_DELAY")


def split_variables(
    account: pwd.struct_passwd, written: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """A line's whole environment: what anybody may read, and what may be a secret."""
    public = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin", "HOME": account.pw_dir}
    private = {}
    for name, value in written.items():
        if _PUBLIC.fullmatch(name):
            public[name] = value
        else:
            private[name] = value
    return public | {"LOGNAME": account.pw_name}, private


def working_folder(env: dict[str, str]) -> str:
    return env["HOME"] if os.path.isdir(env["HOME"]) else "/"


class Pools:
    """One for each user, and another wherever the private variables change."""

    def __init__(self, prefix: str, folder: str, names_users: bool) -> None:
        self._prefix = prefix
        self._folder = folder
        self._names_users = names_users
        self._names: dict[tuple[str, str], str] = {}  # by user and private variables
        self.by_name: dict[str, dict[str, Any]] = {}
        self.written: list[str] = []
        self.problems: list[str] = []
        self._system_files = [file for file in READ_BY_CRON if self._has_variables(file)]

    def _has_variables(self, file: str) -> bool:
        try:
            return os.path.exists(file) and bool(read_env_file(file))
        except CatalogError as error:
            self.problems += error.problems
            return False

    def add_line(self, public: dict[str, str], private: dict[str, str]) -> dict[str, Any]:
        """Make room for one more line. Returns the keys that its task needs."""
        user = public["LOGNAME"]
        name = self._names.get((user, repr(private)))
        if name is None:
            name = next(each for each in self._names_for(user) if each not in self.by_name)
            self._names[user, repr(private)] = name
            self.by_name[name] = self._new(user, public, private)
        pool = self.by_name[name]
        pool["size"]["max"] += OVERLAPS
        keys: dict[str, Any] = {"pool": name}
        if own := {key: value for key, value in public.items() if pool["env"].get(key) != value}:
            keys["env"] = own
        if working_folder(public) != pool["cwd"]:
            keys["cwd"] = working_folder(public)
        return keys

    def _new(self, user: str, public: dict[str, str], private: dict[str, str]) -> dict[str, Any]:
        pool: dict[str, Any] = {"user": user} if self._names_users else {}
        pool["size"] = {"min": 0, "max": 0}
        pool["cwd"] = working_folder(public)
        pool["env"] = public
        if files := self.env_files(user, private):
            pool["env_file"] = files
        return pool

    def env_files(self, user: str, private: dict[str, str]) -> list[str]:
        own = [self._write(user, private)] if private else []
        return self._system_files + own

    def _names_for(self, user: str) -> Iterator[str]:
        suffix = re.sub(r"[^\w.-]", "-", f"-{user}")
        stem = self._prefix.removesuffix(suffix) + suffix
        yield stem
        for number in itertools.count(2):
            yield f"{stem}-{number}"

    def _write(self, user: str, variables: dict[str, str]) -> str:
        """Under the first name that is free, or that has them already. Nothing is overwritten."""
        lines = [
            f"{_env_name(name)}={in_double_quotes(text)}\n" for name, text in variables.items()
        ]
        content = "".join(lines).encode()
        paths = (f"{self._folder}/{name}.env" for name in self._names_for(user))
        try:
            path = next(each for each in paths if _create(each, content))
        except OSError as error:
            raise UsageError(
                f"{error.filename}: the crontab's variables cannot be written there: "
                f"{error.strerror}; name another folder with --env-folder"
            ) from None
        if path not in self.written:
            self.written.append(path)
        return path


def _env_name(name: str) -> str:
    return f"'{name}'" if re.search(r"[\s#]", name) else name


def _create(path: str, content: bytes) -> bool:
    """Returns whether the file now has this content, and is closed to other users."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        status = os.lstat(path)
        if status.st_uid != os.geteuid() or status.st_mode != stat.S_IFREG | 0o600:
            return False
        with open(path, "rb") as file:
            return file.read() == content
    with open(descriptor, "wb") as new:
        new.write(content)
    return True
