"""What is checked: a catalog, and the user that its daemon runs as."""

import contextlib
import os
import pwd
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from workerd.account import account_of, pool_account
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError

_NOBODY = 65534


class Actor(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]

    def acting(self) -> AbstractContextManager[None]:
        return _acting_as(self.uid, self.gid, self.groups)


class Site:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.folders = {"spool": catalog.spool} if catalog.spool else {}
        self.folders["state"] = catalog.state
        if account := account_of(catalog):
            self.uid = account.pw_uid
        elif os.path.isdir(catalog.state):
            self.uid = os.stat(catalog.state).st_uid
        else:
            self.uid = os.geteuid()
        try:
            account = pwd.getpwuid(self.uid)
            self.name, self.gid = account.pw_name, account.pw_gid
            home = account.pw_dir
            self.groups = os.getgrouplist(self.name, self.gid)
        except KeyError:  # a container's arbitrary uid
            self.name, self.gid, self.groups = str(self.uid), os.getegid(), os.getgroups()
            home = "/"
        self.home = os.environ.get("HOME", home) if self.uid == os.geteuid() else home

    def as_daemon(self) -> AbstractContextManager[None]:
        return _acting_as(self.uid, self.gid, self.groups)

    def user_of(self, pool: str) -> Actor:
        try:
            user = pool_account(self.catalog, pool)
        except CatalogError:  # it has none, or another check says that there is no such user
            return Actor(self.name, self.uid, self.gid, self.groups)
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        return Actor(user.pw_name, user.pw_uid, user.pw_gid, groups)

    @contextlib.contextmanager
    def at_home(self) -> Iterator[None]:
        """Within `as_daemon`: its $HOME too, where libpq looks for .pgpass and certificates."""
        own = os.environ.get("HOME")
        if self.uid == os.geteuid():
            os.environ["HOME"] = self.home
        try:
            yield
        finally:
            os.environ.pop("HOME", None)
            if own is not None:
                os.environ["HOME"] = own

    def as_member_of(self, gid: int) -> AbstractContextManager[None]:
        return _acting_as(_NOBODY, gid, [gid])


@contextlib.contextmanager
def _acting_as(uid: int, gid: int, groups: list[int]) -> Iterator[None]:
    """Lets the kernel judge access, ACLs and all. Only root can be anyone else."""
    if os.geteuid() or not uid:
        yield
        return
    own_gid, own_groups = os.getegid(), os.getgroups()
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_gid)
        os.setgroups(own_groups)


def may(path: str, mode: int) -> bool:
    return os.access(path, mode, effective_ids=True)


def nearest(path: str) -> str:
    """`path`, or the folder that it would be made in."""
    return path if os.path.exists(path) else nearest(os.path.dirname(path))
