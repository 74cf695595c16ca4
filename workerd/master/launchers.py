"""How a pool's processes start: as the master's own children, or through the spawner."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from workerd.account import become_user, needs_spawner, pool_account, users_are_off
from workerd.config.environment import task_environment
from workerd.config.worker_setup import worker_commands, worker_setup
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError, WorkerdError
from workerd.core.pools import Options, Program, pools_of
from workerd.linux import libc, processes
from workerd.master.loop import Loop
from workerd.master.spawn import spawn

if TYPE_CHECKING:
    from workerd.master.spawner import Spawner


class Launcher(Protocol):
    """Starts processes on one pool's Python, settings and secrets, as they were at its making."""

    starts_children: bool  # of this process, to which their orphans therefore come

    def duplicate(self) -> Launcher:
        """A second one for the same release, whatever is on the disk by now."""

    def start(
        self,
        program: Program,
        options: Options,
        descriptors: Mapping[str, int],
        on_exit: Callable[[int], object],
    ) -> int:
        """Returns the pid, or raises WorkerdError."""

    def share(self, descriptors: list[int]) -> None:
        """Call before these are sent to one of its processes."""

    def signal(self, pid: int, number: int) -> None:
        """With all descendants."""

    def close(self) -> None: ...


class OwnLauncher:
    """For a pool that runs as the daemon's user."""

    starts_children = True

    def __init__(
        self, loop: Loop, catalog: Catalog, pool: str, inherited: Mapping[str, int]
    ) -> None:
        self._loop = loop
        self._inherited = inherited
        self._setup = worker_setup(catalog, pool)
        self._commands = worker_commands(catalog, pool)
        self._env = task_environment(catalog, pools_of(catalog)[pool])
        self._snapshot = libc.memory_file("code")  # see `worker/snapshot.py`

    def duplicate(self) -> OwnLauncher:
        other = copy.copy(self)
        other._snapshot = os.dup(self._snapshot)
        return other

    def start(
        self,
        program: Program,
        options: Options,
        descriptors: Mapping[str, int],
        on_exit: Callable[[int], object],
    ) -> int:
        command = self._commands[program]
        given = {**self._inherited, **descriptors, "snapshot": self._snapshot}
        try:
            pid = spawn(command, self._env, given, {**self._setup, **options})
        except OSError as error:
            raise WorkerdError(f"{command[0]} cannot be started: {error.strerror}") from None
        self._loop.children[pid] = on_exit
        return pid

    def share(self, descriptors: list[int]) -> None:
        """They are this user's already."""

    def signal(self, pid: int, number: int) -> None:
        processes.signal_tree(pid, number)

    def close(self) -> None:
        os.close(self._snapshot)


class Launchers(NamedTuple):
    spawner: Spawner | None = None
    inherited: Mapping[str, int] = {}  # descriptors that every process gets
    any_user: bool = False  # without a spawner, run every pool as this user, as `check` does

    def of_pool(self, loop: Loop, catalog: Catalog, pool: str) -> Launcher:
        has_user = pools_of(catalog)[pool].user
        if has_user and self.spawner:
            from workerd.master.spawner import UserLauncher

            return UserLauncher(loop, self.spawner, catalog, pool, self.inherited)
        if has_user and not self.any_user and pool_account(catalog, pool).pw_uid != os.geteuid():
            raise CatalogError(users_are_off(catalog, pool))
        return OwnLauncher(loop, catalog, pool, self.inherited)


def give_up_root(
    catalog: Catalog, allow_users: bool = False, make_folders: bool = True
) -> Spawner | None:
    """Become the catalog's user. Only the spawner stays root, if the pools need one."""
    spawner = None
    if not os.geteuid() and needs_spawner(catalog, allow_users):
        from workerd.master.spawner import Spawner

        spawner = Spawner(catalog.file)
    become_user(catalog, make_folders)
    return spawner


@contextlib.contextmanager
def launchers_of_a_command(catalog: Catalog) -> Iterator[Launchers]:
    """For `check` and `try`. Run by root they start each pool as the daemon would."""
    spawner = give_up_root(catalog, make_folders=False)
    try:
        yield Launchers(spawner, any_user=True)
    finally:
        if spawner:
            spawner.close()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(spawner.pid, 0)
