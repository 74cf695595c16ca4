"""One pool's code, environment and Python, as they were at a start or a reload."""

import copy
import os
import signal

from workerd.config.worker_setup import worker_setup
from workerd.core.catalog import Catalog
from workerd.core.errors import WorkerdError
from workerd.core.pools import Options, Runner, pools_of
from workerd.linux import IS_LINUX
from workerd.master.launchers import Launchers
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
        launchers: Launchers,
        only_load: bool = False,
    ) -> None:
        """With `only_load`, workers run no hook and no job."""
        self._loop = loop
        self.catalog = catalog
        self.pool = pool
        self.settings = pools_of(catalog)[pool]
        # 0xff is in no UTF-8 text, so no result can hold the marker.
        self.marker = b"\xff" + os.urandom(wire.MARKER_SIZE - 1)
        self.setup = worker_setup(catalog, pool)
        self._only_load = only_load
        self.launcher = launchers.of_pool(loop, catalog, pool)
        self._templates: dict[bool, Template] = {}  # by whether it imports the app

    def duplicate(self, catalog: Catalog) -> "Code":
        """The same release, for new workers, whatever is on the disk by now."""
        other = copy.copy(self)
        other.catalog = catalog
        other.launcher = self.launcher.duplicate()
        other._templates = {}
        return other

    def fork(self, runner: Runner, is_first: bool, descriptors: list[int], child: Child) -> None:
        runs_commands = runner is Runner.COMMAND
        preload = self.settings.preload and not runs_commands
        template = self._templates.get(preload)
        try:
            if template is None or not template.is_open:
                options: Options = {
                    "marker": self.marker,
                    "only_load": self._only_load,
                    "preload": preload,
                    "is_first": is_first,
                }
                template = Template(self._loop, self.launcher, options)
                self._templates[preload] = template
        except (WorkerdError, OSError) as error:
            cause = str(error)
            self._loop.call(lambda: child.on_exit(1, cause))
            return
        template.fork(wire.FORK.pack(runs_commands, is_first), descriptors, child)

    def give_up_import(self) -> None:
        """A template that has forked nothing yet may be the one that hangs."""
        template = self._templates.get(True)
        if template and not template.has_children:
            if template.is_open and not IS_LINUX:  # where closing its lifeline kills nothing
                self.launcher.signal(template.pid, signal.SIGKILL)
            template.close()

    def close_plain_template(self) -> None:
        """With no worker left, keep only a template that holds the app."""
        if template := self._templates.pop(False, None):
            template.close()

    def close(self) -> None:
        for template in self._templates.values():
            template.close()
        self.launcher.close()
