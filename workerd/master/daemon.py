"""The daemon's process: set it up, and run the master in it."""

import gc
import os
from collections.abc import Callable

from setproctitle import setproctitle, setthreadtitle

from workerd.config.load import Loader
from workerd.core.errors import WorkerdError
from workerd.linux import IS_LINUX, libc
from workerd.master.launchers import give_up_root
from workerd.master.master import Master
from workerd.master.systemd import Notifier
from workerd.spool.pickup import ignore_lease_breaks


def run(
    file: str,
    detached: bool = False,
    on_ready: Callable[[list[str]], object] = lambda problems: None,
    load: Callable[[str], Loader] = Loader,
    allow_users: bool = False,
) -> None:
    """Be the daemon until it is stopped."""
    notifier = Notifier()
    try:
        if not IS_LINUX:
            raise WorkerdError(
                "the daemon needs Linux; run it in a container, or use `workerd try`"
            )
        loader = load(file)
        os.chdir("/")
        os.umask(0o022)
        setproctitle("workerd: master")  # first: it cannot find its place once HOME has been set
        spawner = give_up_root(loader.catalog, allow_users)
        setthreadtitle("workerd")
        ignore_lease_breaks()
        libc.become_subreaper()
        master = Master(loader, notifier, detached, spawner)
        gc.freeze()
        master.serve(on_ready)
    except WorkerdError as error:
        notifier.send(status=str(error).partition("\n")[0])
        raise
