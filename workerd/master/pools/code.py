"""One pool's code, environment and Python, as they were at a start or a reload."""

import copy
import os
from collections.abc import Mapping

from workerd.config.environment import task_environment
from workerd.config.worker_setup import worker_command, worker_setup
from workerd.core.catalog import Catalog
from workerd.core.pools import Runner, pools_of
from workerd.linux import libc
from workerd.master.loop import Loop
from workerd.master.pools.template import Child, Template
from workerd.protocol import wire


class Code:
    """It starts a template whenever a worker is wanted and there is none."""

    def __init__(
        self,
        loop: Loop,
        catalog: Catalog,
        pool: str,
        descriptors: Mapping[str, int],
        only_load: bool = False,
    ) -> None:
        """Templates inherit `descriptors`. With `only_load`, workers run no hook and no job."""
        self._loop = loop
        self.catalog = catalog
        self.pool = pool
        self.settings = pools_of(catalog)[pool]
        # 0xff is in no UTF-8 text, so no result can hold the marker.
        self.marker = b"\xff" + os.urandom(wire.MARKER_SIZE - 1)
        self.setup = worker_setup(catalog, pool)
        self.setup.update(marker=self.marker, only_load=only_load)
        self._command = worker_command(catalog, pool, "workerd.worker.template")
        self._env = task_environment(catalog, self.settings)
        self._snapshot = libc.memory_file("code")  # see `worker/snapshot.py`
        self._descriptors = {**descriptors, "snapshot": self._snapshot}
        self._templates: dict[bool, Template] = {}  # by whether it imports the app

    def again(self, catalog: Catalog) -> "Code":
        """The same release, for new workers, whatever is on the disk by now."""
        other = copy.copy(self)
        other.catalog = catalog
        other._snapshot = os.dup(self._snapshot)
        other._descriptors = self._descriptors | {"snapshot": other._snapshot}
        other._templates = {}
        return other

    def fork(self, runner: Runner, is_first: bool, descriptors: list[int], child: Child) -> None:
        runs_commands = runner is Runner.COMMAND
        preload = self.settings.preload and not runs_commands
        template = self._templates.get(preload)
        try:
            if template is None or not template.is_open:
                setup = self.setup | {"preload": preload, "is_first": is_first}
                template = Template(self._loop, self._command, self._env, self._descriptors, setup)
                self._templates[preload] = template
        except OSError as error:
            cause = f"{self._command[0]} cannot be started: {error.strerror}"
            self._loop.call(lambda: child.on_exit(1, cause))
            return
        template.fork(wire.FORK.pack(runs_commands, is_first), descriptors, child)

    def give_up_import(self) -> None:
        """A template that has forked nothing yet may be the one that hangs."""
        template = self._templates.get(True)
        if template and not template.has_children:
            template.close()

    def rest(self) -> None:
        """With no worker left, keep only a template that holds the app."""
        if template := self._templates.pop(False, None):
            template.close()

    def close(self) -> None:
        for template in self._templates.values():
            template.close()
        os.close(self._snapshot)
